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
func (w *Workspace) stopNetworks(ctx context.Context) error {
	if stop := w.EngineLab().Capabilities().StopNetworks; stop != nil {
		return stop(ctx)
	}
	return nil
}

// EngineLab returns the lab as its engine has it.
func (w *Workspace) EngineLab() engine.Lab { return w.Engine.Lab(w.Label()) }

// Guests returns the way to the lab's guests as they stand.
func (w *Workspace) Guests() guest.Lab {
	return guest.Lab{File: w.File, State: w.State, Engine: w.EngineLab(), Info: w.Engine.Info(), Layout: w.Layout(), Emit: w.Emit}
}

// Machine returns what is known of a machine, which need not exist.
func (w *Workspace) Machine(name string) plan.Machine {
	w.machinesLock.RLock()
	defer w.machinesLock.RUnlock()
	if m, exists := w.Machines[name]; exists {
		return m
	}
	return plan.Absent(name)
}

// Leftovers returns the machines that exist and that the file no longer names.
func (w *Workspace) Leftovers() []string {
	w.machinesLock.RLock()
	defer w.machinesLock.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.Machines)), func(name string) bool {
		_, declared := w.File.Machine(name)
		return declared
	})
}

// Choose returns the machines that targets stand for, leftovers included.
func (w *Workspace) Choose(targets []string) ([]plan.Machine, error) {
	all := *w.File
	all.Machines = slices.Clone(all.Machines)
	for _, name := range w.Leftovers() {
		all.Machines = append(all.Machines, machinefile.Machine{Name: name})
	}
	selected, err := all.Select(targets)
	chosen := make([]plan.Machine, len(selected))
	for i, config := range selected {
		chosen[i] = w.Machine(config.Name)
	}
	return chosen, usage.Wrap(err)
}

// InOrder returns every machine that is declared or exists.
func (w *Workspace) InOrder() []plan.Machine {
	all, _ := w.Choose(nil)
	return all
}

// Layout returns the lab's networks and machines as they stand.
func (w *Workspace) Layout() ipam.Layout {
	layout := ipam.Layout{Networks: w.Record.Networks}
	for _, m := range w.InOrder() {
		if m.Made() {
			layout.Machines = append(layout.Machines, m.Record)
		}
	}
	return layout
}

// DeadHelper says what a running machine has lost with a helper process, or nothing.
func (w *Workspace) DeadHelper(m plan.Machine) string {
	// Another user's or client's helpers cannot be seen from here.
	if !m.Reachable() || m.Found.Starting || m.Found.Label.User != w.place.User || m.Found.Label.Client != w.place.Client {
		return ""
	}
	if lost := w.EngineLab().DeadHelper(m.Record.Spec); lost != "" {
		return lost + "; `mctl up` starts that again"
	}
	return ""
}
