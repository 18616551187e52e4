// Package fault makes a lab's machines fail on request: it sets faults, keeps their record, and ends them.
// The engines do the cutting and pausing.
package fault

import (
	"context"
	"errors"
	"slices"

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
	faults := append(slices.DeleteFunc(slices.Clone(before), func(old Fault) bool {
		return old.Kind == f.Kind && slices.Equal(old.Machines, f.Machines) && slices.Equal(old.Others, f.Others)
	}), f)
	// It is on record first, so that Clear finds whatever has been done.
	if err := save(l.Dir, faults); err != nil {
		return f, err
	}
	if !f.Kind.OfNetwork() {
		return f, tasks.Phase{Machines: f.Machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
			return l.Stop(ctx, name, f.Kind)
		}).Err()
	}
	err := l.SetNetwork(ctx, ofNetwork(faults))
	// A fault that may be half made stays on record until it is undone.
	if errors.As(err, new(usage.Error)) || (err != nil && l.SetNetwork(ctx, ofNetwork(before)) == nil) {
		return f, errors.Join(err, save(l.Dir, before))
	}
	return f, err
}

// Clear ends every fault, and returns those that were in force.
func (l Lab) Clear(ctx context.Context) ([]Fault, error) {
	cleared := l.InForce()
	if err := l.resetNetwork(ctx, nil); err != nil {
		return cleared, err
	}
	for _, f := range cleared {
		if !f.Kind.OfNetwork() {
			if err := l.Start(ctx, f.Machines); err != nil {
				return cleared, err
			}
		}
	}
	return cleared, save(l.Dir, nil)
}

// Renew brings the faults up to date after machines were started, and returns those that are in force.
func (l Lab) Renew(ctx context.Context) ([]Fault, error) {
	faults := l.InForce()
	if err := l.resetNetwork(ctx, faults); err != nil {
		return nil, err
	}
	return faults, save(l.Dir, faults)
}

// resetNetwork leaves a network alone that has had no fault, since its engine may have none.
func (l Lab) resetNetwork(ctx context.Context, faults []Fault) error {
	if len(ofNetwork(Recorded(l.Dir))) == 0 {
		return nil
	}
	return l.SetNetwork(ctx, ofNetwork(faults))
}

func ofNetwork(faults []Fault) []Fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f Fault) bool { return !f.Kind.OfNetwork() })
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
