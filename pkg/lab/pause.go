package lab

import (
	"cmp"
	"context"

	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
)

// A snapshot and a checkpoint both hold the guests still. That is on record while it lasts, so that
// the next command lets them go on if this one is cut off.

// pauseForSave stops every running guest before the first is saved, so that none has seen a message that
// another has not yet sent. Call endSave if it has left the save on record.
func (l *Lab) pauseForSave(ctx context.Context, saving state.Saving, machines []plan.Machine, withMemory bool) error {
	running := only(machines, func(m plan.Machine) bool { return m.State == model.Running })
	if err := l.forEachMachine(ctx, running, func(ctx context.Context, m plan.Machine) error {
		if withMemory || m.Record.Kind == model.Container { // whose writes are the host's at once
			return nil
		}
		return l.Guests().Flush(ctx, m.Name)
	}); err != nil {
		return err
	}
	saving.Machines, saving.Paused = plan.Names(machines), plan.Names(running)
	if err := l.recordSave(saving); err != nil {
		return err
	}
	return l.forEachMachine(ctx, running, func(ctx context.Context, m plan.Machine) error {
		if err := l.State.UpdateMachine(m.Name, func(r *state.Machine) { r.ClockBehind = true }); err != nil {
			return err
		}
		return l.EngineLab().Pause(ctx, m.Record.Spec)
	})
}

// unpause resumes the guests that the save on record has paused.
func (l *Lab) unpause(ctx context.Context) error {
	return l.forEachMachine(ctx, only(l.named(l.Record.Saving.Paused), isCreated), func(ctx context.Context, m plan.Machine) error {
		return l.EngineLab().Unpause(ctx, m.Ref())
	})
}

// endSave resumes the guests, and takes the save off the record. That makes a snapshot count.
func (l *Lab) endSave(ctx context.Context) error {
	if err := l.unpause(ctx); err != nil {
		return err
	}
	return l.recordSave(state.Saving{})
}

func (l *Lab) recordSave(saving state.Saving) error {
	before := l.Record.Saving
	l.Record.Saving = saving
	err := l.SaveRecord()
	if err != nil {
		l.Record.Saving = before
	}
	return err
}

func (l *Lab) recoverFromCutOff(ctx context.Context, mode Mode) error {
	if l.Record.HalfRestored {
		return l.discardRestored(ctx)
	}
	if len(l.Machines) == 0 {
		return nil
	}
	if err := l.undoAnySave(ctx); err != nil && (mode != Teardown || ctx.Err() != nil) {
		return err
	} else if err != nil {
		l.Emit.Warn("%v", err)
	}
	if l.Record.Restoring.Name == "" || mode == Teardown {
		return nil
	}
	return l.finishRestore(ctx)
}

func (l *Lab) undoAnySave(ctx context.Context) error {
	switch {
	case l.Record.Saving.ID == "":
		return nil
	case l.Record.Saving.Checkpoint:
		l.Emit.Notice("letting the guests go on that were paused for a checkpoint")
		return cmp.Or(l.endSave(ctx), l.askEngine(ctx))
	}
	l.Emit.Notice("undoing a snapshot that was cut off while it was saved")
	s, err := l.readSnapshots(ctx, nil)
	if err != nil {
		return err
	}
	return s.undoSave(ctx)
}
