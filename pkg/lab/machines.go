package lab

import (
	"context"
	"maps"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/usage"
)

// stopNetworks ends what only running machines need.
func (l *Lab) stopNetworks(ctx context.Context) error {
	if err := l.hostRelay().StopHostRelay(ctx); err != nil {
		return err
	}
	if stop := l.EngineLab().Capabilities().StopNetworks; stop != nil {
		return stop(ctx)
	}
	return nil
}

// reviveNetworks starts again the processes that carry the networks of running machines, without which
// no command gets into the guests. A command that needs them reports its own failure.
func (l *Lab) reviveNetworks(ctx context.Context) {
	if l.EngineLab().Capabilities().StopNetworks == nil || !slices.ContainsFunc(l.InOrder(), func(m plan.Machine) bool { return l.DeadHelper(m) != "" }) {
		return
	}
	if err := l.EngineLab().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
		l.Emit.Warn("%v", err)
	}
}

// EngineLab returns the lab as its engine has it.
func (l *Lab) EngineLab() engine.Lab { return l.Engine.Lab(l.Label()) }

// Guests returns the way to the lab's guests as they stand.
func (l *Lab) Guests() guest.Lab {
	return guest.Lab{File: l.File, State: l.State, Engine: l.EngineLab(), Info: l.Engine.Info(), Layout: l.Layout(), Emit: l.Emit}
}

// Machine returns what is known of a machine, which need not exist.
func (l *Lab) Machine(name string) plan.Machine {
	l.machinesLock.RLock()
	defer l.machinesLock.RUnlock()
	if m, exists := l.Machines[name]; exists {
		return m
	}
	return plan.Absent(name)
}

// Leftovers returns the machines that exist and that the file no longer names.
func (l *Lab) Leftovers() []string {
	l.machinesLock.RLock()
	defer l.machinesLock.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Machines)), func(name string) bool {
		_, declared := l.File.Machine(name)
		return declared
	})
}

// Choose returns the machines that targets stand for, leftovers included.
func (l *Lab) Choose(targets []string) ([]plan.Machine, error) {
	all := *l.File
	all.Machines = slices.Clone(all.Machines)
	for _, name := range l.Leftovers() {
		all.Machines = append(all.Machines, machinefile.Machine{Name: name})
	}
	selected, err := all.Select(targets)
	chosen := make([]plan.Machine, len(selected))
	for i, config := range selected {
		chosen[i] = l.Machine(config.Name)
	}
	return chosen, usage.Wrap(err)
}

// InOrder returns every machine that is declared or exists.
func (l *Lab) InOrder() []plan.Machine {
	all, _ := l.Choose(nil)
	return all
}

// Layout returns the lab's networks and machines as they stand.
func (l *Lab) Layout() ipam.Layout {
	layout := ipam.Layout{Networks: l.Record.Networks}
	for _, m := range l.InOrder() {
		if m.Made() {
			layout.Machines = append(layout.Machines, m.Record)
		}
	}
	return layout
}

// DeadHelper says what a running machine has lost with a helper process, or nothing.
func (l *Lab) DeadHelper(m plan.Machine) string {
	// Another user's or client's helpers cannot be seen from here.
	if !m.Reachable() || m.Found.Starting || m.Found.Label.User != l.where.User || m.Found.Label.Client != l.where.Client {
		return ""
	}
	if lost := l.EngineLab().DeadHelper(m.Record.Spec); lost != "" {
		return lost + "; `mctl up` starts that again"
	}
	if l.lacksHostRelay(m.Record.Spec) {
		return "it cannot reach host_ports or the proxy, because their relay does not run; `mctl up` starts that"
	}
	return ""
}
