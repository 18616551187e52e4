package lab

import (
	"context"
	"errors"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/fault"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// AddFault sets a fault, whose Machines and Others are targets, and returns it with their machines.
func AddFault(ctx context.Context, f Folder, asked fault.Fault) (set fault.Fault, err error) {
	err = withFaults(ctx, f, func(l *Lab) (err error) {
		if asked.Machines, err = l.made(asked.Machines); err != nil {
			return err
		}
		if asked.Others, err = l.made(asked.Others); err != nil {
			return err
		}
		for _, name := range asked.Machines {
			if m := l.Machine(name); !asked.Kind.OfNetwork() && !m.State.Active() {
				return m.Unreachable()
			}
		}
		set, err = l.faults().Add(ctx, asked)
		return err
	})
	return set, err
}

// Faults returns those that are in force.
func Faults(ctx context.Context, f Folder) ([]fault.Fault, error) {
	l, err := Open(ctx, f, Read)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.Faults(), nil
}

// ClearFaults ends every fault, and returns them. A machine that was crashed is powered on, and not waited for.
func ClearFaults(ctx context.Context, f Folder) (cleared []fault.Fault, err error) {
	cleared = []fault.Fault{}
	err = withFaults(ctx, f, func(l *Lab) (err error) {
		if l.Record.ID != "" {
			cleared, err = l.faults().Clear(ctx)
		}
		return err
	})
	return cleared, err
}

// withFaults runs work on a lab with the lock of its faults, and not the lab's own.
func withFaults(ctx context.Context, f Folder, work func(*Lab) error) error {
	if err := f.State.CheckOwner(); err != nil {
		return usage.Wrap(err)
	}
	unlock, err := fault.Lock(ctx, f.State)
	defer unlock()
	if err != nil {
		return err
	}
	l, err := Open(ctx, f, Read)
	if err != nil {
		return err
	}
	defer l.Close()
	return work(l)
}

// made returns the machines that targets stand for, which must all exist.
func (l *Lab) made(targets []string) ([]string, error) {
	if len(targets) == 0 {
		return nil, nil
	}
	chosen, err := l.Choose(targets)
	for _, m := range chosen {
		if !m.Made() {
			err = errors.Join(err, m.Unreachable())
		}
	}
	return plan.Names(chosen), err
}

// Faults returns those that are in force.
func (l *Lab) Faults() []fault.Fault { return l.faults().InForce() }

// RenewFaults brings the faults up to date after machines were started.
func (l *Lab) RenewFaults(ctx context.Context) error {
	if len(fault.Recorded(l.State)) == 0 {
		return nil
	}
	unlock, err := fault.Lock(ctx, l.State)
	defer unlock()
	if err == nil {
		err = l.askEngine(ctx)
	}
	if err != nil {
		return err
	}
	inForce, err := l.faults().Renew(ctx)
	for _, f := range inForce {
		l.Emit.Notice("a fault is in force until `mctl fault clear`: %s", f)
	}
	return err
}

func (l *Lab) faults() fault.Lab {
	lab := fault.Lab{Dir: l.State, Machines: map[string]model.State{}}
	for _, m := range only(l.InOrder(), plan.Machine.Made) {
		lab.Machines[m.Name] = m.State
	}
	lab.SetNetwork = func(ctx context.Context, faults []fault.Fault) error {
		if set := l.EngineLab().Capabilities().SetFaults; set != nil {
			return set(ctx, l.Layout().Topology(), faults)
		}
		return engine.Unsupported("network faults")
	}
	lab.Stop = func(ctx context.Context, name string, kind fault.Kind) error {
		if kind == fault.Crash {
			return l.EngineLab().PowerOff(ctx, l.Machine(name).Record.Spec)
		}
		return l.EngineLab().Pause(ctx, l.Machine(name).Record.Spec)
	}
	lab.Start = func(ctx context.Context, machines []string) error {
		if err := l.EngineLab().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
			return err
		}
		return tasks.Phase{Machines: machines}.Run(ctx, l.startAfterFault).Err()
	}
	return lab
}

func (l *Lab) startAfterFault(ctx context.Context, name string, _ func(string)) error {
	was := l.Machine(name).Record.Spec
	now := was
	if err := l.EngineLab().Start(ctx, now); err != nil {
		return err
	}
	err := l.EngineLab().Connect(ctx, &now)
	// Without the lab's lock, the record is written only if another process has taken one of its ports.
	if err != nil || (slices.Equal(now.Private, was.Private) && slices.Equal(now.Ports, was.Ports)) {
		return err
	}
	return l.State.UpdateMachine(name, func(m *state.Machine) {
		m.Private, m.Ports = now.Private, now.Ports
	})
}
