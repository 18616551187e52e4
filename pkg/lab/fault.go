package lab

import (
	"context"
	"errors"
	"slices"
	"time"

	"mctl/pkg/fault"
	"mctl/pkg/machinefile"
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
		if err := l.checkFault(asked); err != nil {
			return err
		}
		for _, m := range l.named(asked.Machines) {
			if (!asked.Kind.OfNetwork() && !m.State.Active()) || (asked.Kind == fault.Clock && !m.Reachable()) {
				return m.Unreachable()
			}
		}
		set, err = l.faults().Add(ctx, asked)
		return err
	})
	return set, err
}

// checkFault refuses a fault that the backend or one of its machines cannot have.
func (l *Lab) checkFault(f fault.Fault) error {
	switch can := l.EngineLab().Capabilities(); {
	case f.Kind.OfNetwork() && can.SetFaults == nil:
		return usage.Errorf("this backend has no network faults: make the lab on libvirt, as with `--uri qemu:///session`")
	case f.Kind == fault.SlowDisk && can.LimitDisks == nil:
		return usage.Errorf("this backend has no slow disks: make the lab on libvirt, as with `--uri qemu:///session`")
	case can.CheckFault != nil:
		if err := can.CheckFault(f.Kind); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(l.File.Machines, func(m machinefile.Machine) bool {
		return f.Kind == fault.Clock && m.Kind == model.Container && slices.Contains(f.Machines, m.Name)
	}); i >= 0 {
		return usage.Errorf("%s is a container, which has its host's clock: give it `kind: vm`", l.File.Machines[i].Name)
	}
	return nil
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

// ClearFaults ends faults, and returns them once the machines that they had stopped are ready.
func ClearFaults(ctx context.Context, f Folder, which fault.Choice) (cleared []fault.Fault, err error) {
	cleared = []fault.Fault{}
	var started []string
	err = withFaults(ctx, f, func(l *Lab) (err error) {
		if cleared, err = l.faults().Clear(ctx, which); err != nil {
			return err
		}
		if started = fault.Stopped(cleared); len(started) == 0 {
			return nil
		}
		if err := l.askEngine(ctx); err != nil {
			return err
		}
		_, err = l.faults().Renew(ctx) // a machine that has booted has lost those that remain
		return err
	})
	if err != nil || len(started) == 0 {
		return cleared, err
	}
	return cleared, awaitStarted(ctx, f, started)
}

// awaitStarted holds no lock, so that faults can be set meanwhile, and a step can call it.
func awaitStarted(ctx context.Context, f Folder, started []string) error {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	guests, machines := l.Guests(), only(l.named(started), func(m plan.Machine) bool {
		_, declared := l.File.Machine(m.Name) // a leftover has no settings to be ready by
		return declared && m.Record.Secured
	})
	if err := l.forEachMachine(ctx, machines, func(ctx context.Context, m plan.Machine) error {
		err := guests.AwaitReady(ctx, m.Name)
		if err == nil {
			l.State.Note("%s is ready again", m.Name)
		}
		return err
	}); err != nil {
		return NotReadyError{err}
	}
	return nil
}

// changeFaults does what a fault step asks for, and returns a line for each fault.
func changeFaults(ctx context.Context, f Folder, r fault.Request) (done []string, _ error) {
	if r.Set.Kind != "" {
		set, err := AddFault(ctx, f, r.Set)
		if err != nil {
			return nil, err
		}
		return []string{set.Numbered()}, nil
	}
	cleared, err := ClearFaults(ctx, f, r.Clear)
	for _, one := range cleared {
		done = append(done, "cleared "+one.Numbered())
	}
	return done, err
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
	_, err = l.faults().Renew(ctx)
	l.tellOfFaults()
	return err
}

func (l *Lab) tellOfFaults() {
	for _, f := range l.Faults() {
		l.Emit.Notice("a fault is in force until `mctl fault clear`: %s", f)
	}
}

// restoreFaults gives machines that are back at a saved moment, and still paused, the faults of then.
func (l *Lab) restoreFaults(ctx context.Context, machines []string, then []fault.Fault) error {
	unlock, err := fault.Lock(ctx, l.State)
	defer unlock()
	if err != nil {
		return err
	}
	return l.faults().Restore(ctx, machines, then)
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
		return l.checkFault(fault.Fault{Kind: fault.Partition})
	}
	lab.LimitDisks = func(ctx context.Context, name string, rate model.Size) error {
		if limit := l.EngineLab().Capabilities().LimitDisks; limit != nil {
			return limit(ctx, l.Machine(name).Record.Spec, rate)
		}
		return l.checkFault(fault.Fault{Kind: fault.SlowDisk})
	}
	lab.SetClock = func(ctx context.Context, name string, offset time.Duration) error {
		return l.Guests().SetClock(ctx, name, offset)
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
	was := l.Machine(name)
	now := was.Record.Spec
	if err := l.EngineLab().Start(ctx, now); err != nil {
		return err
	}
	if err := l.EngineLab().Connect(ctx, &now); err != nil {
		return err
	}
	return l.State.UpdateMachine(name, func(m *state.Machine) {
		m.Private, m.Ports, m.ClockBehind = now.Private, now.Ports, m.ClockBehind || was.State == model.Paused
	})
}
