// Package ipam chooses a lab's subnets, addresses, MACs and DNS names. It does no I/O.
package ipam

import (
	"slices"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// A Layout is a lab's networks and every machine's place on them.
type Layout struct {
	Networks []model.Network
	Machines []state.Machine
}

// Topology returns the layout as an engine takes it.
func (l Layout) Topology() model.Topology {
	return model.Topology{Networks: l.Networks, Machines: state.Specs(l.Machines)}
}

// Machine returns the record of that name, or zero.
func (l Layout) Machine(name string) state.Machine {
	if i := slices.IndexFunc(l.Machines, func(m state.Machine) bool { return m.Name == name }); i >= 0 {
		return l.Machines[i]
	}
	return state.Machine{}
}

// A Request is a lab as it stands, and what is about to happen to it.
type Request struct {
	File *machinefile.Lab
	// Layout has the networks as they were made, and every machine that exists or is about to.
	Layout
	// States has each of those machines' state.
	States map[string]model.State
	// Starting names the machines that are to run. The cold ones among them get their NICs anew.
	Starting []string
	// MACSeed, if set, takes the place of the lab's id in the MACs on the lab's own networks.
	MACSeed string
	Emit    event.Sink
}

// Plan returns the lab's new layout, or all that is in its way. Of the networks that exist, only
// the kept ones can stay: the others are no longer wanted, or have to be made anew.
func Plan(r Request, host Host) (layout Layout, kept []model.Network, err error) {
	if layout.Networks, err = planNetworks(r, host); err != nil {
		return layout, nil, err
	}
	for _, n := range layout.Networks {
		subnet, runs := host.Own[n.Name]
		if unchanged := slices.Contains(r.Networks, n) && (!runs || subnet == n.CIDR); unchanged || r.inUse(n.Name) {
			kept = append(kept, n)
		}
	}
	layout.Machines, err = planMachines(r, layout.Networks, host)
	return layout, kept, err
}

func (r Request) rewired(machine string) bool {
	return r.States[machine].Cold() && slices.Contains(r.Starting, machine)
}

// inUse reports whether a machine that cannot be rewired is on the network.
func (r Request) inUse(network string) bool {
	return slices.ContainsFunc(r.Machines, func(m state.Machine) bool {
		return !r.States[m.Name].Cold() && attached(m, network)
	})
}

func attached(m state.Machine, network string) bool {
	return network == model.Management || slices.ContainsFunc(m.NICs, func(nic model.NIC) bool { return nic.Network == network })
}

// Find returns the network of that name.
func Find(networks []model.Network, name string) (model.Network, bool) {
	for _, n := range networks {
		if n.Name == name {
			return n, true
		}
	}
	return model.Network{}, false
}

func describe(network string) string {
	if network == model.Management {
		return "the management network"
	}
	return "network " + network
}
