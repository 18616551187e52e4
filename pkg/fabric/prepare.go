package fabric

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/relay"
	"mctl/pkg/state"
)

// A Request is a lab as it stands, and what is about to happen to it.
type Request struct {
	File     *machinefile.Lab
	Platform hypervisor.Platform
	// Layout has the networks as they were made, and every machine that exists
	// or is about to.
	Layout
	// States has each of those machines' state.
	States map[string]hypervisor.State
	// Starting names the machines that are to run. The cold ones among them are
	// wired anew, as File says.
	Starting []string
	// Going has machines that run now, and will have been stopped by then.
	Going []state.Machine
	Warn  func(string)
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
	return network == management || slices.ContainsFunc(m.NICs, func(nic state.NIC) bool { return nic.Network == network })
}

// Prepare chooses subnets and addresses, and makes the networks. Whatever can
// be refused is refused before it calls commit, and nothing is made until that
// has recorded the layout.
func (f Fabric) Prepare(ctx context.Context, r Request, commit func(Layout) error) (Layout, error) {
	// From the survey until its networks exist, a subnet looks free to other labs.
	unlock, err := f.runtime.Lock(ctx, "subnets")
	if err != nil {
		return Layout{}, err
	}
	defer unlock()
	for tries := 1; ; tries++ {
		layout, err := f.prepare(ctx, r, commit)
		// Another user's lab takes no turn under our lock.
		if !errors.Is(err, hypervisor.ErrSubnetTaken) || tries == 5 {
			return layout, err
		}
	}
}

// Plan returns the layout that Prepare would make, or why it would refuse.
func (f Fabric) Plan(ctx context.Context, r Request) (Layout, error) {
	layout, _, err := f.plan(ctx, r)
	return layout, err
}

func (f Fabric) plan(ctx context.Context, r Request) (layout Layout, host survey, err error) {
	if host, err = f.survey(ctx); err != nil {
		return layout, host, err
	}
	if layout.Networks, err = planNetworks(r, host); err != nil {
		return layout, host, err
	}
	if layout.Machines, err = planMachines(r, layout.Networks, host.lab, f.manage); err != nil {
		return layout, host, err
	}
	starting := slices.DeleteFunc(slices.Clone(layout.Machines), func(m state.Machine) bool {
		return r.States[m.Name].Active() || !slices.Contains(r.Starting, m.Name)
	})
	return layout, host, f.CheckPorts(starting, r.Going)
}

func (f Fabric) prepare(ctx context.Context, r Request, commit func(Layout) error) (Layout, error) {
	layout, host, err := f.plan(ctx, r)
	if err != nil {
		return layout, err
	}
	// libvirt cannot change a network's settings, so a changed one is made anew.
	unchanged := slices.DeleteFunc(slices.Clone(layout.Networks), func(n state.Network) bool {
		running, runs := host.own[n.Name]
		return (!slices.Contains(r.Networks, n) || (runs && running != n.CIDR)) && !r.inUse(n.Name)
	})
	if err := f.Keep(ctx, unchanged); err != nil {
		return layout, err
	}
	if err := commit(layout); err != nil {
		return layout, err
	}
	return layout, f.Build(ctx, layout)
}

// CheckPorts says which ports of machines that are to start are taken, other
// than by the machines that are going.
func (f Fabric) CheckPorts(starting, going []state.Machine) error {
	var problems []error
	for _, m := range starting {
		for _, port := range m.Ports {
			freed := slices.ContainsFunc(going, func(other state.Machine) bool {
				return slices.ContainsFunc(other.Ports, func(held state.Port) bool { return held.Host.Port() == port.Host.Port() })
			})
			// A forwarder outlives a machine that stopped by itself.
			if freed || (f.Wiring != nil && f.Holds(m.Name) && !slices.ContainsFunc(going, func(other state.Machine) bool { return other.Name == m.Name })) {
				continue
			}
			if err := relay.CheckFree(machinefile.Port(port)); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", m.Name, err))
			}
		}
	}
	return errors.Join(problems...)
}

// Ports returns a machine's forwarded ports.
func Ports(m state.Machine) []machinefile.Port {
	ports := make([]machinefile.Port, len(m.Ports))
	for i, port := range m.Ports {
		ports[i] = machinefile.Port(port)
	}
	return ports
}
