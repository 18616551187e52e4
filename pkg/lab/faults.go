package lab

import (
	"context"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

// Faults returns those that are in force. A pause or a crash is over once its machine runs again.
func (w *Workspace) Faults() []model.Fault {
	if w.Record.ID == "" {
		return nil
	}
	faults := w.State.Faults()
	for i, f := range faults {
		faults[i].Machines = slices.DeleteFunc(f.Machines, func(name string) bool {
			m := w.Machine(name)
			return !m.Made() || (f.Kind == model.Pause && m.State != model.Paused) || (f.Kind == model.Crash && !m.State.Cold())
		})
	}
	return slices.DeleteFunc(faults, func(f model.Fault) bool { return len(f.Machines) == 0 })
}

// SetNetworkFaults gives the engine those of the faults that are in the traffic between machines.
func (w *Workspace) SetNetworkFaults(ctx context.Context, faults []model.Fault) error {
	setFaults := w.Backend().Capabilities().SetFaults
	if setFaults == nil {
		return engine.Unsupported("network faults")
	}
	return setFaults(ctx, w.Layout().Topology(), slices.DeleteFunc(slices.Clone(faults), func(f model.Fault) bool { return !f.Kind.OfNetwork() }))
}

// RenewFaults brings the faults up to date after machines were started.
func (w *Workspace) RenewFaults(ctx context.Context) error {
	before := w.State.Faults()
	if len(before) == 0 {
		return nil
	}
	unlock, err := w.State.LockFaults(ctx)
	defer unlock()
	if err == nil {
		err = w.Reread(ctx)
	}
	if err != nil {
		return err
	}
	faults := w.Faults()
	if slices.ContainsFunc(before, func(f model.Fault) bool { return f.Kind.OfNetwork() }) {
		if err := w.SetNetworkFaults(ctx, faults); err != nil {
			return err
		}
	}
	for _, fault := range faults {
		w.Emit.Notice("a fault is in force until `mctl fault clear`: %s", fault)
	}
	return w.State.SaveFaults(faults)
}
