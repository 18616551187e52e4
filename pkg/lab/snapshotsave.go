package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// SaveSnapshot saves machines as they are at one moment: all of them or none.
// With replace, it takes the place of a snapshot of that name.
func SaveSnapshot(ctx context.Context, f Folder, name string, targets []string, replace bool) error {
	if strings.TrimSpace(name) == "" || strings.ContainsFunc(name, unicode.IsControl) {
		return usage.Errorf("%q cannot name a snapshot", name)
	}
	return withSnapshots(ctx, f, Change, targets, func(s snapshotLab) error {
		if holders, _ := s.holders(name); len(holders) > 0 && !replace {
			return usage.Errorf("there is a snapshot %q of %s: pass -f to replace it", name, strings.Join(plan.Names(holders), ", "))
		}
		return s.save(ctx, engine.Snapshot{Name: name})
	})
}

// PushSnapshot is SaveSnapshot under a name of its own, for PopSnapshot.
func PushSnapshot(ctx context.Context, f Folder, targets []string) error {
	return withSnapshots(ctx, f, Change, targets, func(s snapshotLab) error {
		// Unique in the whole lab, whichever machines are pushed.
		return s.save(ctx, engine.Snapshot{Name: "push-" + time.Now().UTC().Format("20060102-150405.000"), Pushed: true})
	})
}

func (s snapshotLab) save(ctx context.Context, snapshot engine.Snapshot) error {
	if err := s.checkSave(ctx); err != nil {
		return err
	}
	s.shareBeforeStopping(ctx, s.chosen)
	snapshot.ID, snapshot.Taken, snapshot.Faults = NewID(), time.Now().UTC(), s.Faults()
	// While the save is on record, the snapshot does not count, and whichever command comes next undoes it.
	err := s.pauseAndSave(ctx, snapshot)
	if err == nil {
		err = s.endSave(ctx)
	}
	if err != nil {
		cleanup, cancel := tasks.Cleanup(ctx, time.Second) // the guests must not stay paused over a Ctrl-C
		defer cancel()
		return errors.Join(fmt.Errorf("no snapshot was saved: %w", err), s.undoSave(cleanup))
	}
	if err := errors.Join(s.delete(ctx, snapshot.Name), s.refreshGuests(ctx)); err != nil {
		return err
	}
	s.summarize(len(s.chosen), fmt.Sprintf("saved as %q", snapshot.Name))
	return nil
}

func (s snapshotLab) checkSave(ctx context.Context) error {
	if len(s.chosen) == 0 {
		return errors.New("there is no machine to save: run `mctl up`")
	}
	var refusals error
	var machines []model.Spec
	for _, m := range s.chosen {
		if !m.Made() || !isCreated(m) {
			refusals = errors.Join(refusals, m.Unreachable())
		}
		machines = append(machines, m.Record.Spec)
	}
	if check := s.EngineLab().Capabilities().CheckSnapshot; check != nil && refusals == nil {
		return check(ctx, machines)
	}
	return usage.Wrap(refusals)
}

func (s snapshotLab) pauseAndSave(ctx context.Context, snapshot engine.Snapshot) error {
	withMemory := s.EngineLab().Capabilities().SnapshotMemory
	if err := s.pauseForSave(ctx, state.Saving{ID: snapshot.ID}, s.chosen, withMemory); err != nil {
		return err
	}
	return s.each(ctx, tasks.Phase{Name: "snapshot", Goal: "saved"}, s.chosen, func(ctx context.Context, m plan.Machine, stage func(string)) error {
		stage("saving")
		own := snapshot
		record, err := json.Marshal(m.Record)
		if err != nil {
			return err
		}
		own.Record, own.Memory = record, m.State.Active() && withMemory
		own.Boot = m.State.Active() && !own.Memory
		return s.snapshotter.TakeSnapshot(ctx, m.Record.Spec, own)
	}).Err()
}

// undoSave resumes the guests of the save that is on record, and removes what it has taken.
func (s snapshotLab) undoSave(ctx context.Context) error {
	saving := s.Record.Saving
	if err := errors.Join(s.unpause(ctx), s.forEachMachine(ctx, only(s.named(saving.Machines), isCreated), func(ctx context.Context, m plan.Machine) error {
		return s.snapshotter.DeleteSnapshot(ctx, m.Ref(), saving.ID)
	})); err != nil {
		return err
	}
	if err := s.recordSave(state.Saving{}); err != nil {
		return err
	}
	return s.askEngine(ctx)
}
