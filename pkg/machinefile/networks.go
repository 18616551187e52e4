package machinefile

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"mctl/pkg/model"
)

// The bounds of a network's mtu. IPv6 needs the least, and Incus takes none above the most.
const (
	LeastMTU = 1280
	MostMTU  = 16384
)

// resolveNetworks reads the networks and attaches the machines to them.
func (l *loader) resolveNetworks(entries []entry, machines []*machineSpec) []Network {
	var specs []*networkSpec
	reader, bridges := networkReader(), map[string]string{}
	for _, e := range entries {
		if err := checkName(e.key); err != nil {
			l.addf(e.at, "%v", err)
		}
		n, _ := reader.read(scope{loader: l}, e.value)
		n.Name = e.key
		l.checkMode(&n)
		if other, taken := bridges[n.Bridge]; taken && n.Bridge != "" {
			l.addf(n.node.at("bridge"), "the bridge %s is already used by the network %s", quote(n.Bridge), quote(other))
		}
		bridges[n.Bridge] = n.Name
		specs = append(specs, &n)
	}
	l.attach(machines, specs)
	l.checkOverlaps(specs)
	l.resolveIPv6(machines, specs)
	var networks []Network
	for _, n := range specs {
		networks = append(networks, n.Network)
	}
	return networks
}

// Managed reports whether mctl makes the network, rather than joining one that
// exists.
func (n Network) Managed() bool { return n.Mode.Managed() }

// checkMode refuses the keys that the network's mode would ignore.
func (l *loader) checkMode(n *networkSpec) {
	refuse := func(reason string, keys ...string) {
		for _, e := range n.node.entries {
			if slices.Contains(keys, e.key) && e.value.kind != nullNode {
				l.addf(e.at, "%s cannot be set %s", quote(e.key), reason)
			}
		}
	}
	switch {
	case n.node.get("external") != nil:
		n.Mode = model.ModeExternal
		refuse("on an external network, which mctl never changes", "mode", "domain", "local_only", "bridge", "autostart", "dhcp", "mtu")
	case n.Mode == model.ModePrivate:
		n.DHCP = false
		refuse("with mode private, where the host takes no part", "local_only", "bridge", "dhcp")
	case n.Mode == model.ModeBridge:
		refuse("with mode bridge, which joins a bridge that mctl does not manage", "domain", "local_only", "autostart", "dhcp", "mtu")
		if !n.node.hasKey("bridge") {
			l.addf(n.node.at("mode"), `mode bridge needs "bridge", the name of the host's bridge to join`)
		}
	}
}

func (l *loader) attach(machines []*machineSpec, networks []*networkSpec) {
	type lease struct {
		network string
		ip      netip.Addr
	}
	var names []string
	byName := map[string]*networkSpec{}
	for _, n := range networks {
		names = append(names, n.Name)
		byName[n.Name] = n
	}
	leases, macs := map[lease]string{}, map[string]string{}
	for _, m := range machines {
		interfaces := nameSet{m.Interface: true}
		for _, nic := range m.nics {
			network := byName[nic.Network]
			if network == nil {
				l.reportUnknownNetwork(nic, names)
				continue
			}
			if interfaces[nic.Interface] && nic.Interface != "" {
				l.addf(nic.node.at("interface"), "another NIC of the machine is already called %s", quote(nic.Interface))
			}
			interfaces[nic.Interface] = true
			if nic.IP.IsValid() && l.checkAddress(network, m.Name, nic) {
				if other, taken := leases[lease{nic.Network, nic.IP}]; other == m.Name {
					l.addf(nic.node.at("ip"), "two NICs of %s would have the address %v", m.Name, nic.IP)
				} else if taken {
					l.addf(nic.node.at("ip"), "%s and %s would both have the address %v", other, m.Name, nic.IP)
				}
				leases[lease{nic.Network, nic.IP}] = m.Name
			}
			if other, taken := macs[nic.MAC]; taken && nic.MAC != "" {
				l.addf(nic.node.at("mac"), "the MAC address %s of %s is already used by %s", nic.MAC, m.Name, other)
			}
			macs[nic.MAC] = m.Name
			m.NICs = append(m.NICs, nic.NIC)
		}
	}
}

func checkNICCount(s scope, n *node, nics []nicSpec) []nicSpec {
	if len(nics) > MaxNICs {
		s.addf(&n.place, "%d NICs are more than the limit of %d", len(nics), MaxNICs)
		return nil
	}
	return nics
}

func (l *loader) reportUnknownNetwork(nic nicSpec, known []string) {
	if len(known) == 0 && l.root.isMalformed("networks") {
		return
	}
	hint := Suggest(nic.Network, known)
	if hint == "" {
		hint = `; declare it under the top-level "networks"`
	}
	l.addf(nic.node.at("name"), "unknown network %s%s", quote(nic.Network), hint)
}

// checkAddress checks a static address against its network's subnet. The first
// one on a managed network without a subnet decides that subnet.
func (l *loader) checkAddress(n *networkSpec, machine string, nic nicSpec) bool {
	at := nic.node.at("ip")
	if !n.CIDR.IsValid() {
		if !n.Managed() || n.node.hasKey("cidr") {
			return true
		}
		n.CIDR = netip.PrefixFrom(nic.IP, 24).Masked()
		n.subnet = at
		n.implied = true
	}
	var reason, hint string
	switch {
	case !n.CIDR.Contains(nic.IP):
		reason = "outside"
		if n.implied {
			hint = `, which its first static address implies; set "cidr" for a larger subnet`
		}
	case nic.IP == n.CIDR.Addr():
		reason = "the network address of"
	case nic.IP == model.Broadcast(n.CIDR):
		reason = "the broadcast address of"
	case nic.IP == model.Gateway(n.CIDR) && n.Managed() && n.Mode != model.ModePrivate:
		reason = "the gateway of"
	default:
		return true
	}
	l.addf(at, "the address %v of %s is %s the network %s (%v)%s", nic.IP, machine, reason, quote(n.Name), n.CIDR, hint)
	return false
}

func (l *loader) checkOverlaps(networks []*networkSpec) {
	for i, n := range networks {
		for _, other := range networks[:i] {
			if n.CIDR.Overlaps(other.CIDR) {
				l.addf(n.subnet, "the subnet %v of %s overlaps %v of %s", n.CIDR, quote(n.Name), other.CIDR, quote(other.Name))
				break
			}
		}
	}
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
		return ip, fmt.Errorf(`%s is IPv6, which goes under "ip6"`, quote(text))
	case hasPrefix:
		return ip, fmt.Errorf(`write the address alone, as %v; the prefix comes from the network's "cidr"`, ip)
	}
	octets := ip.As4()
	binary.BigEndian.PutUint32(octets[:], binary.BigEndian.Uint32(octets[:])+uint32(offset))
	counted := netip.AddrFrom4(octets)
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
		return p, fmt.Errorf(`%s is IPv6, which goes under "cidr6"`, quote(text))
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
