package ipam

import (
	"net/netip"
	"slices"
	"strings"

	"mctl/pkg/model"
	"mctl/pkg/state"
)

// AddressFor returns the address by which viewer should know peer: on the first
// of peer's networks that they share, or else on the management network.
func AddressFor(viewer, peer state.Machine) netip.Addr {
	for _, nic := range peer.NICs {
		// A leased address is not known before boot, and may change.
		if nic.Network != model.Management && nic.Configure && nic.Address.IsValid() &&
			slices.ContainsFunc(viewer.NICs, func(own model.NIC) bool { return own.Network == nic.Network && own.Configure }) {
			return nic.Address.Addr()
		}
	}
	return peer.IP
}

// Names returns what a machine is called on a network with that DNS domain, the
// fullest name first.
func Names(m model.Spec, domain string) []string {
	candidates := []string{m.Hostname, m.Name}
	if domain != "" {
		candidates = append(candidates, m.Name+"."+domain)
		if !strings.Contains(m.Hostname, ".") {
			candidates = slices.Insert(candidates, 0, m.Hostname+"."+domain)
		}
	}
	var names []string
	for _, name := range candidates {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// DomainAt returns the DNS domain of the network on which m has that address.
func DomainAt(networks []model.Network, m state.Machine, ip netip.Addr) string {
	for _, nic := range m.NICs {
		if nic.Address.Addr() == ip || nic.IP6() == ip {
			network, _ := Find(networks, nic.Network)
			return network.Domain
		}
	}
	return ""
}
