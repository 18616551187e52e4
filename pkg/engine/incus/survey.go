package incus

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"mctl/pkg/engine/incus/api"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
)

func (l lab) Survey(ctx context.Context, declared []machinefile.Network) (ipam.Host, error) {
	s := ipam.Host{LabID: l.label.ID, MaxNetworks: machinefile.MaxNICs, Bridges: map[string]string{}, Own: map[string]netip.Prefix{}, External: map[string]ipam.External{}}
	networks, err := list[api.Network](ctx, l.e, api.At("networks"))
	if err != nil {
		return s, err
	}
	labs, err := l.e.labRecords(ctx)
	if err != nil {
		return s, err
	}
	holder := func(what, description string) string {
		if id, _ := parseMark(description); labs[id].Label.ID != "" {
			return what + ", of " + labs[id].Label.Where()
		}
		return what
	}
	for _, n := range networks {
		if name, isOwn := l.own(n); isOwn {
			if subnet, err := netip.ParsePrefix(n.Config[subnetKey]); err == nil {
				s.Own[name] = subnet
			}
			continue
		}
		s.Bridges[n.Name] = "Incus's network " + n.Name
		for _, subnet := range l.e.subnets(ctx, n) {
			s.Claims = append(s.Claims, ipam.Claim{Subnet: subnet, Holder: holder(s.Bridges[n.Name], n.Description), Firm: true})
		}
	}
	// Another client claims its subnet before it makes the network.
	acls, err := list[api.ACL](ctx, l.e, api.At("network-acls"))
	for _, acl := range acls {
		if id, _ := parseMark(acl.Description); id == "" || id == l.label.ID || len(acl.Ingress) == 0 {
			continue
		}
		if subnet, err := netip.ParsePrefix(acl.Ingress[0].Source); err == nil && strings.HasPrefix(acl.Name, aclPrefix) {
			s.Claims = append(s.Claims, ipam.Claim{Subnet: subnet, Holder: holder("Incus's ACL "+acl.Name, acl.Description), Firm: true})
		}
	}
	for _, n := range declared {
		if n.Mode == model.ModeExternal {
			s.External[n.External] = external(networks, n.External)
		}
	}
	return s, err
}

// subnets returns those of a network, or of an interface of the member that answers.
func (e *Engine) subnets(ctx context.Context, n api.Network) (subnets []netip.Prefix) {
	texts := []string{n.Config["ipv4.address"]}
	if !n.Managed && n.Type != "loopback" && !strings.HasPrefix(n.Name, "mctl") { // the labs' tunnels have no address
		// An interface may be gone by now, or hidden from this user.
		state, _ := api.Get[api.NetworkState](ctx, e.api, api.At("networks", n.Name, "state"))
		for _, a := range state.Addresses {
			texts = append(texts, a.Address+"/"+a.Netmask)
		}
	}
	for _, text := range texts {
		if subnet, err := netip.ParsePrefix(text); err == nil && subnet.Addr().Is4() {
			subnets = append(subnets, subnet.Masked())
		}
	}
	return subnets
}

func external(networks []api.Network, name string) ipam.External {
	i := slices.IndexFunc(networks, func(n api.Network) bool { return n.Name == name && n.Managed })
	if i < 0 {
		return ipam.External{Err: fmt.Errorf("Incus manages no network %q: `incus network list` shows those it has", name)}
	}
	subnet, _ := netip.ParsePrefix(networks[i].Config["ipv4.address"]) // it may have none
	return ipam.External{Subnet: subnet.Masked()}
}
