package machinefile

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"mctl/pkg/model"
)

func toNumber(a netip.Addr) uint32 { return binary.BigEndian.Uint32(a.AsSlice()) }

func toAddress(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, n)))
}

// isHostAddress rules out 0/8, loopback, multicast and the reserved range.
func isHostAddress(a netip.Addr) bool {
	first := a.As4()[0]
	return first != 0 && first != 127 && first < 224
}

func parseIP(text string, offset int) (netip.Addr, error) {
	bare, _, hasPrefix := strings.Cut(strings.TrimSpace(text), "/")
	ip, err := netip.ParseAddr(bare)
	switch {
	case err != nil:
		return ip, fmt.Errorf("expected an IPv4 address such as 192.168.124.10, found %s", quote(text))
	case !ip.Is4():
		return ip, fmt.Errorf("%s is IPv6, and only IPv4 is supported", quote(text))
	case hasPrefix:
		return ip, fmt.Errorf(`write the address alone, as %v; the prefix comes from the network's "cidr"`, ip)
	}
	counted := toAddress(toNumber(ip) + uint32(offset))
	if !isHostAddress(ip) || !isHostAddress(counted) {
		return ip, fmt.Errorf("%v is a reserved address that no machine can have", counted)
	}
	return counted, nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	const longest = 30 // leaves a gateway and one machine
	p, err := netip.ParsePrefix(strings.TrimSpace(text))
	switch {
	case err != nil:
		return p, fmt.Errorf("expected a subnet such as 192.168.124.0/24, found %s", quote(text))
	case !p.Addr().Is4():
		return p, fmt.Errorf("%s is IPv6, and only IPv4 is supported", quote(text))
	case p.Bits() > longest:
		return p, fmt.Errorf("%v has no room for machines; use /%d or a shorter prefix", p, longest)
	case p != p.Masked():
		return p, fmt.Errorf("%v has host bits set%s", p, didYouMean(p.Masked().String()))
	case !isHostAddress(p.Addr()) || !isHostAddress(model.Broadcast(p)):
		return p, fmt.Errorf("%v includes reserved addresses; use a private range such as 192.168.124.0/24", p)
	}
	return p, nil
}

func parseMAC(text string, offset int) (string, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	switch {
	case err != nil || len(mac) != 6 || mac.String() == "00:00:00:00:00:00":
		return "", fmt.Errorf("expected a MAC address such as 52:54:00:12:34:56, found %s", quote(text))
	case mac[0]&1 != 0:
		return "", fmt.Errorf("%v is a multicast address; the first byte must be even, as in 52:54:00:12:34:56", mac)
	}
	vendor := mac[2]
	binary.BigEndian.PutUint32(mac[2:], binary.BigEndian.Uint32(mac[2:])+uint32(offset))
	if mac[2] != vendor {
		return "", fmt.Errorf("%s counts up past ff:ff:ff", quote(text))
	}
	return mac.String(), nil
}
