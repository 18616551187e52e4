package incus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
)

// Each of a lab's networks is a bridge on every member, and a VXLAN of its own joins the bridges.
const (
	tunnelPort  = 4789
	tunnelGroup = "239.0.0.1"
	created     = "Created" // the status of a network that is whole
	subnetKey   = "user.mctl.subnet"
)

// bridgeName leaves room for the four characters that Incus adds to the names of further interfaces.
func (l lab) bridgeName(network string) string { return "mctl" + digest(l.label.ID, network)[:7] }

// mark is the description of a network and of its ACL.
func (l lab) mark(network string) string {
	return strings.TrimSpace("mctl " + l.label.ID + " " + network)
}

func parseMark(description string) (labID, network string) {
	words := append(strings.SplitN(description, " ", 3), "", "")
	if words[0] != "mctl" {
		return "", ""
	}
	return words[1], words[2]
}

// own returns the lab's name for a network, if that is one of its own. One that is half made may have
// no description yet, and is known by the names that the lab has begun.
func (l lab) own(n api.Network, begun ...string) (name string, isOwn bool) {
	for _, name := range begun {
		if n.Name == l.bridgeName(name) && n.Description == "" && n.Status != created {
			return name, true
		}
	}
	id, name := parseMark(n.Description)
	return name, id != "" && id == l.label.ID && n.Name == l.bridgeName(name)
}

func hasDHCP(n model.Network) bool { return n.DHCP && n.Mode != model.ModePrivate }

// NetworkLabels implements engine.Engine. A lab that has got no further than its record has one.
func (e *Engine) NetworkLabels(ctx context.Context) (labels []engine.Label, _ error) {
	labs, err := e.labRecords(ctx)
	if err != nil {
		return nil, err
	}
	networks, err := list[api.Network](ctx, e, api.At("networks"))
	counts := map[string]int{}
	for _, n := range networks {
		id, _ := parseMark(n.Description)
		counts[id]++
	}
	for id, record := range labs {
		labels = append(labels, slices.Repeat([]engine.Label{record.Label}, max(1, counts[id]))...)
	}
	return labels, err
}

func (l lab) EnsureNetworks(ctx context.Context, layout model.Topology) error {
	if err := l.updateRecord(ctx, func(record *labRecord) {
		// Those that the layout lacks may be half made, on a member that is about to die.
		if record.Machines == nil {
			record.Machines = map[string]listedMachine{}
		}
		for _, m := range layout.Machines {
			record.Machines[l.name(m)] = listedMachine{m.Name, m.UUID}
		}
		for _, n := range layout.Networks {
			if !slices.Contains(record.Networks, n.Name) {
				record.Networks = append(record.Networks, n.Name)
			}
		}
	}); err != nil {
		return err
	}
	for _, n := range layout.Networks {
		if !n.Mode.Managed() {
			continue
		}
		if err := l.e.api.Do(ctx, "", func(ctx context.Context) error { return l.ensureNetwork(ctx, n) }); err != nil {
			return fmt.Errorf("making the %s network: %w", cmp.Or(n.Name, "management"), err)
		}
	}
	return nil
}

// allMembers returns the cluster's members, and fails if one is offline: Incus then makes and removes no network.
func (e *Engine) allMembers(ctx context.Context) ([]api.Member, error) {
	if !e.clustered() {
		return nil, nil
	}
	members, err := e.api.Members(ctx)
	for _, m := range members {
		if m.Status == api.Offline {
			return nil, fmt.Errorf("Incus needs every member for that, and %w", &api.OfflineError{Member: m.Name})
		}
	}
	return members, err
}

func (l lab) ensureNetwork(ctx context.Context, n model.Network) error {
	client, name := l.e.api, l.bridgeName(n.Name)
	old, err := api.Get[api.Network](ctx, client, api.At("networks", name))
	_, isOwn := l.own(old, n.Name)
	switch {
	case api.IsNotFound(err):
	case err != nil:
		return err
	case !isOwn:
		return fmt.Errorf("Incus has a network %s that is not this lab's", name)
	case old.Status == created:
		return nil
	}
	members, err := l.e.allMembers(ctx)
	if err == nil {
		err = l.e.checkTunnelMTU(ctx, n.MTU, members)
	}
	if err == nil && isOwn { // its making was cut off
		err = client.Delete(ctx, api.At("networks", name))
	}
	if err != nil {
		return err
	}
	network := api.Network{Name: name, Type: "bridge", Description: l.mark(n.Name), Config: bridgeConfig(n)}
	if n.Mode != model.ModePrivate {
		if err := l.claim(ctx, n); err != nil {
			return err
		}
	}
	if l.e.clustered() {
		if err := l.announce(ctx, network, members); err != nil {
			return err
		}
	}
	err = api.Change(ctx, client, http.MethodPost, api.At("networks"), network)
	if api.Says(err, "No default gateway") {
		return fmt.Errorf("%w\n  The tunnels between the members use the interface of the default route, and a member has none. Name the interface that joins them in incus.interface.", err)
	}
	return err
}

func bridgeConfig(n model.Network) api.Config {
	config := api.Config{subnetKey: n.CIDR.String(), "ipv4.address": "none", "ipv6.address": "none"}
	if n.MTU != 0 {
		config["bridge.mtu"] = strconv.Itoa(n.MTU)
	}
	if n.Mode == model.ModePrivate {
		return config
	}
	// Not ipv4.routing: with br_netfilter, turning that off also parts the guests from each other.
	outward := "reject"
	if n.Mode == model.ModeNAT {
		outward = "allow"
	}
	maps.Copy(config, api.Config{
		"ipv4.address": netip.PrefixFrom(model.Gateway(n.CIDR), n.CIDR.Bits()).String(),
		"ipv4.nat":     strconv.FormatBool(n.Mode == model.ModeNAT), "ipv4.dhcp": strconv.FormatBool(hasDHCP(n)),
		// A member's DNS would know only its own guests, and forbid two NICs on one network.
		"dns.mode": "none",
		// Every member's DHCP server hears every guest, and would give a stranger any address.
		"raw.dnsmasq": "dhcp-ignore=tag:!known",
		// A member would otherwise route between the labs that it has.
		"security.acls": aclName(n.CIDR), "security.acls.default.egress.action": outward,
	})
	return config
}

// announce adds a tunnel to a network's settings, and makes the network pending on each member.
func (l lab) announce(ctx context.Context, network api.Network, members []api.Member) error {
	others, err := api.List[api.Network](ctx, l.e.api, api.At("networks"))
	if err != nil {
		return err
	}
	id, _ := strconv.ParseInt(digest(network.Name)[:6], 16, 32)
	for id == 0 || slices.ContainsFunc(others, func(n api.Network) bool { return n.Config["tunnel.t.id"] == fmt.Sprint(id) }) {
		id = (id + 1) % (1 << 24)
	}
	maps.Copy(network.Config, api.Config{
		"tunnel.t.protocol": "vxlan", "tunnel.t.id": fmt.Sprint(id), "tunnel.t.group": tunnelGroup, "tunnel.t.port": fmt.Sprint(tunnelPort),
	})
	// Incus 6.0 takes the description only here, and the interface only for all members. Incus 7 takes
	// them the other way round. Without an interface, both use the default route's.
	const interfaceKey = "tunnel.t.interface"
	pending := network
	pending.Config = api.Config{}
	if l.e.tunnelInterface != "" {
		pending.Config[interfaceKey] = l.e.tunnelInterface
	}
	for _, m := range members {
		post := func() error { return api.Change(ctx, l.e.api, http.MethodPost, api.At("networks").On(m.Name), pending) }
		err := post()
		if api.Says(err, "description cannot be set") {
			pending.Description = ""
			err = post()
		}
		if api.Says(err, "may not be used as") {
			network.Config[interfaceKey], pending.Config = l.e.tunnelInterface, nil
			err = post()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

const aclPrefix = "mctl-"

func aclName(subnet netip.Prefix) string {
	return aclPrefix + strings.NewReplacer(".", "-", "/", "-").Replace(subnet.String())
}

// claim makes the ACL that keeps others out of a network. Its name is the subnet's, so of two
// clients that have chosen the same subnet at once, Incus lets only one have it.
func (l lab) claim(ctx context.Context, n model.Network) error {
	acl := api.ACL{Name: aclName(n.CIDR), Description: l.mark(n.Name)}
	acl.Ingress = []api.Rule{{Action: "allow", Source: n.CIDR.String(), State: "enabled"}}
	acl.Egress = []api.Rule{{Action: "allow", Destination: n.CIDR.String(), State: "enabled"}}
	// No member has an IPv6 address on the bridge, so IPv6 cannot leave it. These rules do not depend on
	// cidr6, because the ACL outlasts an edit to that.
	acl.Ingress = append(acl.Ingress, api.Rule{Action: "allow", Source: "::/0", State: "enabled"})
	acl.Egress = append(acl.Egress, api.Rule{Action: "allow", Destination: "::/0", State: "enabled"})
	failure := api.Change(ctx, l.e.api, http.MethodPost, api.At("network-acls"), acl)
	if failure == nil {
		return nil
	}
	switch holder, err := api.Get[api.ACL](ctx, l.e.api, api.At("network-acls", acl.Name)); {
	case err != nil:
		return failure
	case holder.Description != acl.Description:
		return engine.ErrSubnetTaken
	}
	return nil
}

func (l lab) RemoveNetworks(ctx context.Context, keep ...model.Network) error {
	if err := l.e.api.Do(ctx, "", func(ctx context.Context) error { return l.removeNetworks(ctx, keep) }); err != nil {
		return fmt.Errorf("removing the lab's networks: %w", err)
	}
	if len(keep) > 0 {
		return nil
	}
	if err := l.StopHostRelay(ctx); err != nil {
		return err
	}
	// The record goes last, because it is how `mctl prune` finds the rest.
	addresses, err := get[[]string](ctx, l.e, api.At("instances"))
	if err != nil || slices.ContainsFunc(addresses, func(address string) bool { return strings.Contains(address, "-"+l.label.ID+"-") }) {
		return err
	}
	return l.e.api.Do(ctx, "", func(ctx context.Context) error {
		return l.e.api.Delete(ctx, api.At("profiles", profileName(l.label.ID)))
	})
}

func (l lab) removeNetworks(ctx context.Context, keep []model.Network) error {
	networks, err := api.List[api.Network](ctx, l.e.api, api.At("networks"))
	if err != nil {
		return err
	}
	profile, err := api.Get[api.Profile](ctx, l.e.api, api.At("profiles", profileName(l.label.ID)))
	if err != nil && !api.IsNotFound(err) {
		return err
	}
	record, _ := parseRecord(profile)
	for _, n := range networks {
		name, isOwn := l.own(n, record.Networks...)
		if _, kept := ipam.Find(keep, name); kept || !isOwn {
			continue
		}
		if _, err := l.e.allMembers(ctx); err != nil {
			return err
		}
		if err := l.detach(ctx, n); err != nil {
			return err
		}
		if err := l.e.api.Delete(ctx, api.At("networks", n.Name)); err != nil {
			return err
		}
	}
	acls, err := api.List[api.ACL](ctx, l.e.api, api.At("network-acls"))
	for _, acl := range acls {
		id, name := parseMark(acl.Description)
		kept, _ := ipam.Find(keep, name)
		if id != "" && id == l.label.ID && acl.Name != aclName(kept.CIDR) {
			err = errors.Join(err, l.e.api.Delete(ctx, api.At("network-acls", acl.Name)))
		}
	}
	return err
}

// detach takes the lab's stopped machines off a network, which Incus would not remove otherwise.
// Their next start gives them their NICs anew.
func (l lab) detach(ctx context.Context, n api.Network) error {
	var updates errgroup.Group
	updates.SetLimit(16)
	for _, user := range n.UsedBy {
		if !strings.HasPrefix(user, "/1.0/instances/") || !strings.Contains(user, "-"+l.label.ID+"-") {
			continue
		}
		updates.Go(func() error {
			i, err := api.Get[api.Instance](ctx, l.e.api, api.At("instances", api.NameIn(user)))
			if err != nil || i.Config[labKey] != l.label.ID || stateOf(i).Active() {
				return err
			}
			return l.e.update(ctx, i.Name, func(s *api.Settings) {
				maps.DeleteFunc(s.Devices, func(_ string, device api.Device) bool { return device["network"] == n.Name })
			})
		})
	}
	return updates.Wait()
}
