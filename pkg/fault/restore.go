package fault

import (
	"context"
	"slices"
)

// Restore gives machines that are back at a saved moment the faults of then, and no others. Call it before
// their guests go on. The readiness checks set the clocks.
func (l Lab) Restore(ctx context.Context, machines []string, then []Fault) error {
	before := Recorded(l.Dir)
	var faults []Fault
	add := func(f Fault, first, second []string) {
		if f.Machines, f.Others = first, second; len(first) == 0 || (f.Kind == Partition && len(second) == 0) {
			return
		}
		if slices.ContainsFunc(faults, func(other Fault) bool { return other.ID == f.ID }) {
			f.ID = nextID(slices.Concat(faults, then))
		}
		faults = append(faults, f)
	}
	for _, f := range before {
		add(f, without(f.Machines, machines), without(f.Others, machines))
	}
	for _, f := range then {
		// A link is restored with either of its ends.
		add(f, among(f.Machines, machines), f.Others)
		if f.Kind == Partition {
			add(f, without(f.Machines, machines), among(f.Others, machines))
		}
	}
	if len(before)+len(then) == 0 {
		return nil
	}
	// A machine comes back with the limits that it had, so those of then are set anew too.
	if err := l.apply(ctx, slices.Concat(before, then), faults); err != nil {
		return err
	}
	l.Dir.Note("faults restored: %v", faults)
	return save(l.Dir, faults)
}

func among(names, others []string) []string { return without(names, without(names, others)) }
