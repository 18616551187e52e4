// Package fault makes a lab's machines fail on request: it sets faults, keeps their record, and ends them.
// The engines do the cutting and pausing.
package fault

import (
	"context"
	"errors"
	"slices"
	"time"

	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// A Lab is what faults need of one. Whoever changes its faults takes Lock before looking at the machines.
type Lab struct {
	Dir state.Dir
	// Machines has the state of each machine that exists.
	Machines map[string]model.State
	// SetNetwork makes the links between the machines as these faults have them. A usage.Error has changed nothing.
	SetNetwork func(ctx context.Context, faults []Fault) error
	// LimitDisks bounds what each disk of a machine reads and writes in a second, if it runs. Zero lifts the limit.
	LimitDisks func(ctx context.Context, machine string, rate model.Size) error
	// SetClock puts a running guest's clock so far ahead of the host's.
	SetClock func(ctx context.Context, machine string, offset time.Duration) error
	// Stop pauses a machine, or cuts its power.
	Stop func(ctx context.Context, machine string, kind Kind) error
	// Start lets machines that were stopped run again, and does not wait for them.
	Start func(ctx context.Context, machines []string) error
}

// InForce returns the faults that have not ended. A pause or a crash is over once its machine runs again.
func (l Lab) InForce() []Fault {
	faults := append([]Fault{}, Recorded(l.Dir)...)
	for i, f := range faults {
		faults[i].Machines = slices.DeleteFunc(f.Machines, func(name string) bool {
			now, exists := l.Machines[name]
			return !exists || (f.Kind == Pause && now != model.Paused) || (f.Kind == Crash && !now.Cold())
		})
	}
	return slices.DeleteFunc(faults, func(f Fault) bool { return len(f.Machines) == 0 })
}

// Add sets a fault in place of an earlier one of its kind on the same machines, and returns it as it is recorded.
func (l Lab) Add(ctx context.Context, f Fault) (Fault, error) {
	// So that `partition node1 node` cuts one node off from the rest.
	if others := without(f.Others, f.Machines); len(others) > 0 {
		f.Others = others
	} else if f.Machines = without(f.Machines, f.Others); len(f.Machines) == 0 {
		return f, usage.Errorf("both sides of the partition are the same machines")
	}
	before := l.InForce()
	isLike := func(old Fault) bool {
		return old.Kind == f.Kind && slices.Equal(old.Machines, f.Machines) && slices.Equal(old.Others, f.Others) && old.OneWay == f.OneWay && old.Port == f.Port
	}
	if f.ID = nextID(before); slices.ContainsFunc(before, isLike) {
		f.ID = before[slices.IndexFunc(before, isLike)].ID
	}
	faults := append(slices.DeleteFunc(slices.Clone(before), isLike), f)
	// It is on record first, so that Clear finds whatever has been done.
	if err := save(l.Dir, faults); err != nil {
		return f, err
	}
	err := l.set(ctx, f, faults)
	if err == nil {
		l.Dir.Note("set %s", f.Numbered())
	}
	// A fault that may be half made stays on record until it is undone.
	if errors.As(err, new(usage.Error)) || (err != nil && !f.Kind.Stops() && l.set(ctx, f, before) == nil) {
		return f, errors.Join(err, save(l.Dir, before))
	}
	return f, err
}

// set makes what one fault bears on as all the faults have it.
func (l Lab) set(ctx context.Context, f Fault, all []Fault) error {
	if f.Kind.OfNetwork() {
		return l.SetNetwork(ctx, ofNetwork(all))
	}
	return tasks.Phase{Machines: f.Machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		switch _, exists := l.Machines[name]; {
		case f.Kind.Stops():
			return l.Stop(ctx, name, f.Kind)
		case f.Kind == SlowDisk && exists:
			return l.LimitDisks(ctx, name, latest(all, SlowDisk, name).Rate)
		case f.Kind == Clock && l.Machines[name] == model.Running: // any other's is set when it runs again
			return l.SetClock(ctx, name, ClockOffset(all, name))
		}
		return nil
	}).Err()
}

// Clear ends the chosen faults, and returns them.
func (l Lab) Clear(ctx context.Context, which Choice) ([]Fault, error) {
	inForce := l.InForce()
	cleared := slices.DeleteFunc(slices.Clone(inForce), func(f Fault) bool { return !which.includes(f) })
	left := slices.DeleteFunc(inForce, which.includes)
	if len(cleared) == 0 && which != (Choice{}) {
		return cleared, usage.Errorf("no such fault is in force: `mctl fault list` shows those that are")
	}
	if err := l.apply(ctx, Recorded(l.Dir), left); err != nil {
		return nil, err
	}
	if stopped := Stopped(cleared); len(stopped) > 0 {
		if err := l.Start(ctx, stopped); err != nil {
			return nil, err
		}
	}
	var failures error
	var stuck []Fault
	for _, f := range cleared {
		// Only a clock needs its guest, and one that does not answer must not keep the other faults.
		if f.Kind == Clock {
			if err := l.set(ctx, f, left); err != nil {
				failures, stuck = errors.Join(failures, err), append(stuck, f)
				continue
			}
		}
		l.Dir.Note("cleared %s", f.Numbered())
	}
	if err := errors.Join(failures, save(l.Dir, append(stuck, left...))); err != nil {
		return nil, err
	}
	return cleared, nil
}

// Renew brings the faults up to date after machines were started, and returns those that are in force.
func (l Lab) Renew(ctx context.Context) ([]Fault, error) {
	faults := l.InForce()
	if err := l.apply(ctx, Recorded(l.Dir), faults); err != nil {
		return nil, err
	}
	return faults, save(l.Dir, faults)
}

// apply makes the network and the disks as the faults have them. It leaves alone what none of the
// touched ones bears on, since the engine may have no such faults.
func (l Lab) apply(ctx context.Context, touched, faults []Fault) (err error) {
	if len(ofNetwork(touched)) > 0 {
		err = l.SetNetwork(ctx, ofNetwork(faults))
	}
	for _, f := range touched {
		if f.Kind == SlowDisk {
			err = errors.Join(err, l.set(ctx, f, faults))
		}
	}
	return err
}

func ofNetwork(faults []Fault) []Fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f Fault) bool { return !f.Kind.OfNetwork() })
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
