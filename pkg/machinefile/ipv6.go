package machinefile

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"mctl/pkg/model"
)

// resolveIPv6 settles the networks' IPv6 subnets, and checks the static addresses against them.
func (l *loader) resolveIPv6(machines []*machineSpec, networks []*networkSpec) {
	for _, n := range networks {
		if n.auto6 && !n.Managed() {
			l.addf(n.node.at("cidr6"), "mctl cannot choose the subnet of a network that it only joins; write the one that it has")
		} else if n.auto6 {
			n.CIDR6 = automaticCIDR6(n.Name)
		}
	}
	holders := map[netip.Addr]string{}
	for _, m := range machines {
		for _, nic := range m.nics {
			i := slices.IndexFunc(networks, func(n *networkSpec) bool { return n.Name == nic.Network })
			if i < 0 || !nic.IP6.IsValid() || !l.checkAddress6(networks[i], m.Name, nic) {
				continue
			}
			if other, taken := holders[nic.IP6]; taken {
				l.addf(nic.node.at("ip6"), "the address %v of %s is already used by %s", nic.IP6, m.Name, other)
			}
			holders[nic.IP6] = m.Name
		}
	}
	for i, n := range networks {
		if j := slices.IndexFunc(networks[:i], func(other *networkSpec) bool { return other.CIDR6.Overlaps(n.CIDR6) }); j >= 0 {
			l.addf(n.node.at("cidr6"), "the subnet %v of %s overlaps %v of %s", n.CIDR6, quote(n.Name), networks[j].CIDR6, quote(networks[j].Name))
		}
	}
}

// automaticCIDR6 returns a unique local subnet that depends on the network's name alone. The host has no
// address in it, so all labs can have the same one, and so can their checkpoints.
func automaticCIDR6(network string) netip.Prefix {
	sum := sha256.Sum256([]byte(network))
	address := [16]byte{0xfd}
	copy(address[1:], sum[:5])
	return netip.PrefixFrom(netip.AddrFrom16(address), 64)
}

// checkAddress6 checks a static address against its network's subnet. The first one on a network without
// cidr6 decides that subnet.
func (l *loader) checkAddress6(n *networkSpec, machine string, nic nicSpec) bool {
	if !n.CIDR6.IsValid() {
		if n.node.hasKey("cidr6") {
			return false // which has a problem of its own
		}
		n.CIDR6 = netip.PrefixFrom(nic.IP6, 64).Masked()
	}
	var reason string
	switch {
	case !n.CIDR6.Contains(nic.IP6):
		reason = "outside"
	case nic.IP6 == n.CIDR6.Addr():
		reason = "the network address of"
	default:
		return true
	}
	l.addf(nic.node.at("ip6"), "the address %v of %s is %s the network %s (%v)", nic.IP6, machine, reason, quote(n.Name), n.CIDR6)
	return false
}

func isIPv6(a netip.Addr) bool { return a.Is6() && !a.Is4In6() && a.Zone() == "" }

func parseIP6(text string, offset int) (netip.Addr, error) {
	bare, _, hasPrefix := strings.Cut(strings.TrimSpace(text), "/")
	ip, err := netip.ParseAddr(bare)
	switch {
	case err != nil || !isIPv6(ip):
		return ip, fmt.Errorf("expected an IPv6 address such as fd00:1::10, found %s", quote(text))
	case hasPrefix:
		return ip, fmt.Errorf(`write the address alone, as %v; the prefix comes from the network's "cidr6"`, ip)
	}
	if ip = model.AddToIP6(ip, uint64(offset)); !ip.IsGlobalUnicast() {
		return ip, fmt.Errorf("%v is a reserved address that no machine can have", ip)
	}
	return ip, nil
}

// parseCIDR6 returns zero for auto.
func parseCIDR6(text string) (netip.Prefix, error) {
	const shortest, longest = 16, 126
	if strings.EqualFold(strings.TrimSpace(text), "auto") {
		return netip.Prefix{}, nil
	}
	p, err := netip.ParsePrefix(strings.TrimSpace(text))
	switch {
	case err != nil || !isIPv6(p.Addr()):
		return p, fmt.Errorf("expected an IPv6 subnet such as fd00:1::/64, or auto, found %s", quote(text))
	case p.Bits() < shortest || p.Bits() > longest:
		return p, fmt.Errorf("the prefix of %v must be from /%d to /%d, and is usually /64", p, shortest, longest)
	case p != p.Masked():
		return p, fmt.Errorf("%v has host bits set%s", p, didYouMean(p.Masked().String()))
	case !p.Addr().IsGlobalUnicast():
		return p, fmt.Errorf("%v includes reserved addresses; use a private range such as fd00:1::/64", p)
	}
	return p, nil
}
