package lab

import (
	"context"
	"errors"

	"mctl/pkg/barrier"
	"mctl/pkg/boot"
	"mctl/pkg/ipam"
	"mctl/pkg/state"
	"mctl/pkg/step/hook"
	"mctl/pkg/tasks"
)

// errPlanAgain says that the lab has to be planned again, without the checkpoint that it was to be restored from.
var errPlanAgain = errors.New("the checkpoint was given up")

// restore is boot for a lab that comes from a checkpoint. Every guest is back before the first goes
// on, and the machines count as made all together.
func (l *lab) restore(ctx context.Context, phase boot.Phase, targets []string) (roster barrier.Roster, err error) {
	if err := l.folder.Create(); err != nil {
		return roster, err
	}
	if err := phase.Restore(ctx, l.cache.From.Source, l.cache.From.Restore); err != nil {
		if ctx.Err() != nil || errors.As(err, new(*hook.Error)) {
			return roster, errors.Join(ctx.Err(), err)
		}
		l.cache.Suspect(err)
		return roster, l.planAgain(ctx)
	}
	if err := l.countAsMade(phase.Records(), true); err != nil {
		return roster, err
	}
	made := ipam.Layout{Machines: phase.Records()}
	if err := (tasks.Phase{Machines: targets}).Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		return l.cache.Engine.Unpause(ctx, made.Machine(name).Spec)
	}).Err(); err != nil {
		return roster, err
	}
	l.lap("restore")
	if roster, err = l.boot(ctx, phase, targets); err != nil {
		return roster, err
	}
	for i, o := range roster.Outcomes() {
		heldUp := errors.As(o.Err, new(*hook.Error)) || errors.As(o.Err, new(*tasks.DependencyError))
		if o.Err != nil && !heldUp && phase.Machines[i].Record.OldKey { // its guest never answered
			l.cache.Suspect(o.Err)
			return roster, l.planAgain(ctx)
		}
	}
	if len(failures(roster, targets)) > 0 {
		l.cache.Release()
		return roster, nil
	}
	if stale := l.cache.Booted(ctx); stale != nil && ctx.Err() == nil {
		l.cache.PassOver(stale)
		return roster, l.planAgain(ctx)
	}
	l.cache.Release()
	return roster, ctx.Err()
}

// planAgain leaves the machines that were restored for the next plan to remove.
func (l *lab) planAgain(ctx context.Context) error {
	if err := l.discardRestored(ctx); err != nil {
		return err
	}
	return errPlanAgain
}

func (l *lab) discardRestored(ctx context.Context) error {
	if err := l.Reread(ctx); err != nil {
		return err
	}
	if err := l.countAsMade(l.Layout().Machines, false); err != nil {
		return err
	}
	return l.Reread(ctx)
}

// countAsMade saves the records as made or not. If it is cut off, none counts as made.
func (l *lab) countAsMade(records []state.Machine, made bool) error {
	l.Record.HalfRestored = true
	err := l.SaveRecord()
	for _, m := range records {
		m.HasDisk = made
		if err == nil {
			err = l.State.SaveMachine(m)
		}
	}
	if err != nil {
		return err
	}
	l.Record.HalfRestored = false
	return l.SaveRecord()
}
