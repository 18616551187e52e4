package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"mctl/pkg/engine"
	"mctl/pkg/plan"
)

// planOrRefuse returns a plan in which no target is refused.
func (l *Lab) planOrRefuse(ctx context.Context, in plan.Input) (plan.Plan, error) {
	if len(l.Machines) > 0 {
		if _, err := l.Engine.OpenStorage(ctx, l.Record.Site.Pool); err != nil {
			return plan.Plan{}, err
		}
	}
	p, err := l.plan(ctx, in)
	return p, cmp.Or(err, p.Refusal())
}

// planAndRepair returns a plan, having done its repairs.
func (l *Lab) planAndRepair(ctx context.Context, in plan.Input, host engine.Host) (plan.Plan, error) {
	l.warnOfLeftovers()
	p, err := l.planOrRefuse(ctx, in)
	if starts := only(p.Targets, func(d plan.Decision) bool { return d.Repair == plan.EndStart }); err == nil && len(starts) > 0 {
		if err := l.endStarts(ctx, starts); err != nil {
			return p, err
		}
		p, err = l.planOrRefuse(ctx, in)
	}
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

func (l *Lab) repair(ctx context.Context, d plan.Decision, host engine.Host) error {
	switch d.Repair {
	case plan.RemoveRemains:
		return l.removeRemains(ctx, d.Machine)
	case plan.RestoreImage:
		return l.RestoreImage(ctx, d.Record, host)
	case plan.Suspend:
		err := engine.Unsupported("suspend")
		if suspend := l.EngineLab().Capabilities().Suspend; suspend != nil {
			err = suspend(ctx, d.Record.Spec)
		}
		if err != nil {
			return fmt.Errorf("%s: %w\n  Restart it with `mctl reload %[1]s`.", d.Name, err)
		}
	case plan.NoRepair, plan.EndStart:
	}
	return nil
}

func (l *Lab) removeRemains(ctx context.Context, m plan.Machine) error {
	if err := l.remove(ctx, m, func(string) {}); err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	delete(l.Machines, m.Name)
	return nil
}

// endStarts powers off the machines whose start the engine does not finish.
func (l *Lab) endStarts(ctx context.Context, decisions []plan.Decision) error {
	var starting []plan.Machine
	for _, d := range decisions {
		starting = append(starting, d.Machine)
	}
	if err := l.forEachMachine(ctx, starting, func(ctx context.Context, m plan.Machine) error {
		ended, err := l.EngineLab().Capabilities().EndStuckStart(ctx, m.Ref())
		if ended {
			l.Emit.Warn("%s was stuck while starting, so it is started anew", m.Name)
		}
		return err
	}); err != nil {
		return err
	}
	return l.askEngine(ctx)
}
