package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/plan"
	"mctl/pkg/state"
)

// planOrRefuse returns a plan in which no target is refused.
func (l *lab) planOrRefuse(ctx context.Context, in plan.Input) (plan.Plan, error) {
	if len(l.Machines) > 0 {
		if _, err := l.Engine.OpenStorage(ctx, l.Record.Backend.Pool); err != nil {
			return plan.Plan{}, err
		}
	}
	p, err := l.plan(ctx, in)
	return p, cmp.Or(err, p.Refusal())
}

// planAndRepair returns the plan for the targets, having done its repairs.
func (l *lab) planAndRepair(ctx context.Context, targets []string, host engine.Host) (plan.Plan, error) {
	if l.Keyless() {
		existing := strings.Join(slices.Sorted(maps.Keys(l.Machines)), ", ")
		return plan.Plan{}, fmt.Errorf("machines were made in this folder whose keys are no longer in %s: %s\n"+
			"  If their lab was moved, run `mctl up` at its new place. Otherwise remove them with `mctl destroy`.", state.Folder, existing)
	}
	l.warnOfLeftovers()
	if err := l.endStuckStarts(ctx, targets); err != nil {
		return plan.Plan{}, err
	}
	p, err := l.planOrRefuse(ctx, plan.Input{Targets: targets})
	if err != nil {
		return p, err
	}
	for _, d := range p.Targets {
		for _, warning := range d.Warnings {
			l.Emit.Warn("%s", warning)
		}
		err = errors.Join(err, l.repair(ctx, d, host))
	}
	for _, stray := range p.Strays {
		err = errors.Join(err, l.removeRemains(ctx, stray))
	}
	return p, err
}

func (l *lab) repair(ctx context.Context, d plan.Decision, host engine.Host) error {
	switch d.Repair {
	case plan.RemoveRemains:
		return l.removeRemains(ctx, d.Machine)
	case plan.RestoreImage:
		return l.restoreImage(ctx, d.Record, host)
	case plan.Suspend:
		suspender, err := engine.As[engine.Suspender](l.Backend(), "suspend")
		if err == nil {
			err = suspender.Suspend(ctx, d.Record)
		}
		if err != nil {
			return fmt.Errorf("%s: %w\n  Restart it with `mctl reload %[1]s`.", d.Name, err)
		}
	case plan.NoRepair:
	}
	return nil
}

func (l *lab) removeRemains(ctx context.Context, m plan.Machine) error {
	if err := l.remove(ctx, m, func(string) {}); err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	delete(l.Machines, m.Name)
	return nil
}

// endStuckStarts powers off the targets whose start the engine does not finish.
func (l *lab) endStuckStarts(ctx context.Context, targets []string) error {
	starting := only(l.named(targets), func(m plan.Machine) bool { return m.Found.Starting })
	if len(starting) == 0 {
		return nil
	}
	if err := l.quietly(ctx, starting, func(ctx context.Context, m plan.Machine) error {
		ended, err := l.Backend().EndStuckStart(ctx, m.Ref())
		if ended {
			l.Emit.Warn("%s was stuck while starting, so it is started anew", m.Name)
		}
		return err
	}); err != nil {
		return err
	}
	return l.Reread(ctx)
}
