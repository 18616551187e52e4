package lab

import (
	"context"
	"fmt"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// checkpointAfter returns the work of saving the checkpoint that is due after a step, or with no
// name after the boot. That is nil if none is.
func (l *lab) checkpointAfter(ctx context.Context, step string) func() error {
	if l.cache == nil || !l.cache.Passed(ctx, step) {
		return nil
	}
	return func() error { return l.saveCheckpoint(ctx) }
}

func (l *lab) checkpointBooted(ctx context.Context) error {
	save := l.checkpointAfter(ctx, "")
	if save == nil {
		return nil
	}
	defer l.lap("checkpoint")
	return save()
}

// saveCheckpoint fails only if the guests could not be made to go on. The lab does not depend on its checkpoint.
func (l *lab) saveCheckpoint(ctx context.Context) error {
	if err := l.Reread(ctx); err != nil {
		return err
	}
	machines := only(l.InOrder(), plan.Machine.Made)
	l.pruneCache(ctx)
	failure := l.cache.Save(ctx, l.State, l.Record, l.Layout().Machines, func(c engine.Checkpoint) error {
		return l.addToCheckpoint(ctx, c, machines)
	})
	cleanup, cancel := tasks.Cleanup(ctx, time.Second) // the guests must not stay paused over a Ctrl-C
	defer cancel()
	if failure != nil && ctx.Err() == nil {
		l.Emit.Warn("no checkpoint was saved: %v", failure)
		l.cache.Stop()
	}
	// First, because the guests may need the room that a failed save has taken.
	l.pruneCache(ctx)
	if l.Record.Saving.ID == "" {
		return ctx.Err()
	}
	if err := l.endCheckpoint(cleanup, failure != nil); err != nil {
		return err
	}
	return l.refreshGuests(ctx)
}

func (l *lab) addToCheckpoint(ctx context.Context, c engine.Checkpoint, machines []plan.Machine) error {
	if err := l.quietly(ctx, machines, func(ctx context.Context, m plan.Machine) error {
		if err := m.Unreachable(); err != nil || c.Memory {
			return err
		}
		return l.Guests().Flush(ctx, m.Name)
	}); err != nil {
		return err
	}
	l.Record.Saving = state.Saving{ID: c.ID, Machines: plan.Names(machines), Paused: plan.Names(machines), Checkpoint: true}
	if err := l.SaveRecord(); err != nil {
		l.Record.Saving = state.Saving{}
		return err
	}
	if err := l.pauseAll(ctx, l.cache.Engine, machines); err != nil {
		return err
	}
	return l.quietly(ctx, machines, func(ctx context.Context, m plan.Machine) error {
		return l.cache.Engine.AddToCheckpoint(ctx, c, m.Record.Spec)
	})
}

// endCheckpoint lets the guests go on that the checkpoint on record has paused.
func (l *lab) endCheckpoint(ctx context.Context, unfinished bool) error {
	var err error
	checkpointer := l.Backend().Capabilities().Checkpointer
	if unfinished {
		err = l.quietly(ctx, only(l.named(l.Record.Saving.Machines), isCreated), func(ctx context.Context, m plan.Machine) error {
			return checkpointer.StopAdding(ctx, m.Ref())
		})
	}
	if err == nil {
		err = l.endSave(ctx, checkpointer)
	}
	if err != nil {
		return fmt.Errorf("letting the guests go on after a checkpoint: %w", err)
	}
	return nil
}

func (l *lab) pruneCache(ctx context.Context) {
	pruned, err := l.cache.Store.CollectIfDue(ctx, l.Engine)
	if err != nil && ctx.Err() == nil {
		l.Emit.Warn("pruning the cache: %v", err)
	}
	for _, p := range pruned {
		if len(p.UsedBy) == 0 {
			l.Emit.Notice("removed checkpoint %s (%s): %s", p.ID, model.Size(p.Size), p.Reason)
		}
	}
}
