package machinefile

import (
	"net/netip"
	"slices"

	"mctl/pkg/model"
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
	l.refuseOverlaps(specs)
	var networks []Network
	for _, n := range specs {
		networks = append(networks, n.Network)
	}
	return networks
}

// Managed reports whether mctl makes the network, rather than joining one that
// exists.
func (n Network) Managed() bool { return n.Mode != model.ModeBridge && n.Mode != model.ModeExternal }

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
		refuse("on an external network, which mctl never changes", "mode", "domain", "local_only", "bridge", "autostart", "dhcp")
	case n.Mode == model.ModeBridge:
		refuse("with mode bridge, which joins a bridge that mctl does not manage", "domain", "local_only", "autostart", "dhcp")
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
		names, byName[n.Name] = append(names, n.Name), n
	}
	leases, macs := map[lease]string{}, map[string]string{}
	for _, m := range machines {
		joined := map[string]bool{}
		for _, nic := range m.nics {
			network := byName[nic.Network]
			if network == nil {
				l.refuseNetwork(nic, names)
				continue
			}
			if joined[nic.Network] {
				l.addf(nic.node.at("name"), "the machine is already on the network %s", quote(nic.Network))
				continue
			}
			joined[nic.Network] = true
			if nic.IP.IsValid() && l.admitAddress(network, m.Name, nic) {
				if other, taken := leases[lease{nic.Network, nic.IP}]; taken {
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

func (l *loader) refuseNetwork(nic nicSpec, known []string) {
	if l.full() || len(known) == 0 && l.root.isMalformed("networks") {
		return
	}
	hint := Suggest(nic.Network, known)
	if hint == "" {
		hint = `; declare it under the top-level "networks"`
	}
	l.addf(nic.node.at("name"), "unknown network %s%s", quote(nic.Network), hint)
}

// admitAddress checks a static address against its network's subnet. The first
// one on a managed network without a subnet decides that subnet.
func (l *loader) admitAddress(n *networkSpec, machine string, nic nicSpec) bool {
	at := nic.node.at("ip")
	if !n.CIDR.IsValid() {
		if !n.Managed() || n.node.hasKey("cidr") {
			return true
		}
		n.CIDR, n.subnet, n.implied = netip.PrefixFrom(nic.IP, 24).Masked(), at, true
	}
	var fault, hint string
	switch {
	case !n.CIDR.Contains(nic.IP):
		fault = "outside"
		if n.implied {
			hint = `, which its first static address implies; set "cidr" for a larger subnet`
		}
	case nic.IP == n.CIDR.Addr():
		fault = "the network address of"
	case nic.IP == model.Broadcast(n.CIDR):
		fault = "the broadcast address of"
	case nic.IP == n.CIDR.Addr().Next() && n.Managed():
		fault = "the gateway of"
	default:
		return true
	}
	l.addf(at, "the address %v of %s is %s the network %s (%v)%s", nic.IP, machine, fault, quote(n.Name), n.CIDR, hint)
	return false
}

func (l *loader) refuseOverlaps(networks []*networkSpec) {
	for i, n := range networks {
		if !n.CIDR.IsValid() {
			continue
		}
		for _, other := range networks[:i] {
			if n.CIDR.Overlaps(other.CIDR) {
				l.addf(n.subnet, "the subnet %v of %s overlaps %v of %s", n.CIDR, quote(n.Name), other.CIDR, quote(other.Name))
				break
			}
		}
	}
}
