package lab

import (
	"context"
	"errors"
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// withFaults runs work on a lab with the lock of its faults, and not the lab's own.
func withFaults(ctx context.Context, f Folder, work func(reader) error) error {
	if err := f.State.CheckOwner(); err != nil {
		return usage.Wrap(err)
	}
	if f.State.Exists() {
		unlock, err := f.State.LockFaults(ctx)
		defer unlock()
		if err != nil {
			return err
		}
	}
	l, err := openToRead(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	return work(l)
}

// made returns the machines that targets stand for, which must all exist.
func (l reader) made(targets []string) ([]string, error) {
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

// AddFault sets a fault, whose Machines and Others are targets, and returns it with their machines.
func AddFault(ctx context.Context, f Folder, fault model.Fault) (model.Fault, error) {
	err := withFaults(ctx, f, func(l reader) (err error) {
		if fault.Machines, err = l.made(fault.Machines); err != nil {
			return err
		}
		if fault.Others, err = l.made(fault.Others); err != nil {
			return err
		}
		// So that `partition node1 node` cuts one node off from the rest.
		if others := without(fault.Others, fault.Machines); len(others) > 0 {
			fault.Others = others
		} else if fault.Machines = without(fault.Machines, fault.Others); len(fault.Machines) == 0 {
			return usage.Errorf("both sides of the partition are the same machines")
		}
		for _, name := range fault.Machines {
			if m := l.Machine(name); !fault.Kind.OfNetwork() && !m.State.Active() {
				return m.Unreachable()
			}
		}
		before := l.Faults()
		// It takes the place of an earlier one of its kind on the same machines.
		faults := append(slices.DeleteFunc(slices.Clone(before), func(old model.Fault) bool {
			return old.Kind == fault.Kind && slices.Equal(old.Machines, fault.Machines) && slices.Equal(old.Others, fault.Others)
		}), fault)
		// It is on record first, so that `clear` finds whatever has been done.
		if err := l.State.SaveFaults(faults); err != nil {
			return err
		}
		if !fault.Kind.OfNetwork() {
			return l.stop(ctx, fault)
		}
		err = l.SetNetworkFaults(ctx, faults)
		// A usage error has changed nothing. What else has failed stays on record until it is undone.
		if errors.As(err, new(usage.Error)) || (err != nil && l.SetNetworkFaults(ctx, before) == nil) {
			return errors.Join(err, l.State.SaveFaults(before))
		}
		return err
	})
	return fault, err
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func (l reader) stop(ctx context.Context, fault model.Fault) error {
	return tasks.Phase{Machines: fault.Machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		m := l.Machine(name)
		if fault.Kind == model.Crash {
			return l.Backend().PowerOff(ctx, m.Record.Spec)
		}
		return l.Backend().Pause(ctx, m.Record.Spec)
	}).Err()
}

// Faults returns those that are in force.
func Faults(ctx context.Context, f Folder) ([]model.Fault, error) {
	l, err := openToRead(ctx, f)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return append([]model.Fault{}, l.Faults()...), nil
}

// ClearFaults ends every fault, and returns them. A machine that was crashed is powered on, and not waited for.
func ClearFaults(ctx context.Context, f Folder) (cleared []model.Fault, err error) {
	cleared = []model.Fault{}
	err = withFaults(ctx, f, func(l reader) error {
		if l.Record.ID == "" {
			return nil
		}
		cleared = append(cleared, l.Faults()...)
		if slices.ContainsFunc(l.State.Faults(), func(f model.Fault) bool { return f.Kind.OfNetwork() }) {
			if err := l.SetNetworkFaults(ctx, nil); err != nil {
				return err
			}
		}
		for _, fault := range cleared {
			if fault.Kind.OfNetwork() {
				continue
			}
			if err := l.Backend().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
				return err
			}
			if err := (tasks.Phase{Machines: fault.Machines}).Run(ctx, l.letGoOn).Err(); err != nil {
				return err
			}
		}
		return l.State.SaveFaults(nil)
	})
	return cleared, err
}

func (l reader) letGoOn(ctx context.Context, name string, _ func(string)) error {
	was := l.Machine(name).Record.Spec
	now := was
	if err := l.Backend().Start(ctx, now); err != nil {
		return err
	}
	err := l.Backend().Connect(ctx, &now)
	// Without the lab's lock, the record is written only if another process has taken one of its ports.
	if err != nil || (slices.Equal(now.Private, was.Private) && slices.Equal(now.Ports, was.Ports)) {
		return err
	}
	return l.State.UpdateMachine(name, func(m *state.Machine) {
		m.Private, m.Ports = now.Private, now.Ports
	})
}
