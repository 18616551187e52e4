package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/remedy"
	"mctl/pkg/state"
)

// SaveSnapshot saves machines as they are at one moment: all of them or none.
// With replace, it takes the place of a snapshot of that name.
func (l *Lab) SaveSnapshot(ctx context.Context, name string, targets []string, replace bool) error {
	if strings.TrimSpace(name) == "" || strings.ContainsFunc(name, unicode.IsControl) {
		return usage(fmt.Errorf("%q cannot name a snapshot", name))
	}
	chosen, s, err := l.openShelf(ctx, change, targets)
	if err != nil {
		return err
	}
	if holders, _ := s.holders(chosen, name, false); len(holders) > 0 && !replace {
		return usage(fmt.Errorf("there is a snapshot %q of %s: pass -f to replace it", name, strings.Join(names(holders), ", ")))
	}
	return l.save(ctx, chosen, s, hypervisor.Snapshot{Name: name})
}

// PushSnapshot is SaveSnapshot under a name of its own, for PopSnapshot.
func (l *Lab) PushSnapshot(ctx context.Context, targets []string) error {
	chosen, s, err := l.openShelf(ctx, change, targets)
	if err != nil {
		return err
	}
	// Unique in the whole lab, whichever machines are pushed.
	name := "push-" + time.Now().UTC().Format("20060102-150405.000")
	return l.save(ctx, chosen, s, hypervisor.Snapshot{Name: name, Pushed: true})
}

func (l *Lab) save(ctx context.Context, chosen []machine, s shelf, snapshot hypervisor.Snapshot) error {
	if err := l.checkSave(ctx, chosen); err != nil {
		return err
	}
	if err := l.checkRoom(ctx, chosen); err != nil {
		return fmt.Errorf("no snapshot was saved: %w", err)
	}
	started := time.Now()
	snapshot.ID, snapshot.Taken = newID(), started.UTC()
	running := slices.DeleteFunc(slices.Clone(chosen), func(m machine) bool { return m.state != hypervisor.Running })

	// While this is on record, the snapshot does not count, and whichever command
	// comes next undoes it.
	l.record.Saving = state.Saving{ID: snapshot.ID, Machines: names(chosen), Paused: names(running)}
	err := l.saveRecord()
	if err == nil {
		err = l.takeSnapshots(ctx, chosen, running, snapshot)
	}
	if err == nil {
		err = l.endSave(ctx, true)
	}
	if err != nil {
		// The guests must not stay paused over a Ctrl-C. What takes longer is left
		// to the next command.
		undo, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, cancel) })()
		if full := l.poolLacks(ctx, machinefile.MiB); full != nil {
			err = fmt.Errorf("%w\n  The disk is full: %w\n  What was written stays in the machine's disk until its next snapshot reuses it, or the machine is destroyed.", err, full)
		}
		return errors.Join(fmt.Errorf("no snapshot was saved: %w", err), l.endSave(undo, false))
	}
	if err := errors.Join(l.deleteSnapshots(ctx, chosen, s, snapshot.Name), l.refreshGuests(ctx)); err != nil {
		return err
	}
	l.summarize(len(chosen), fmt.Sprintf("saved as %q", snapshot.Name), started)
	return nil
}

func (l *Lab) checkSave(ctx context.Context, chosen []machine) error {
	if len(chosen) == 0 {
		return errors.New("there is no machine to save: run `mctl up`")
	}
	platform, err := l.hv.Platform(ctx, machinefile.AccelTCG) // the accelerator does not matter here
	if err != nil {
		return err
	}
	var refusals error
	for _, m := range chosen {
		if !m.made() || m.state == hypervisor.NotCreated {
			refusals = errors.Join(refusals, m.unreachable())
			continue
		}
		why, err := l.hv.CannotSnapshot(ctx, platform, m.record, m.state)
		if err != nil {
			return err
		}
		if why != "" {
			refusals = errors.Join(refusals, fmt.Errorf("%s cannot be saved: %s", m.name, why))
		}
	}
	return usage(refusals)
}

// checkRoom refuses a snapshot that would not fit, because QEMU does not give back the room
// that a failed one has taken.
func (l *Lab) checkRoom(ctx context.Context, chosen []machine) error {
	var need machinefile.Size
	for _, m := range chosen {
		if m.state.Active() {
			used, _ := l.hv.MemoryInUse(ctx, m.record) // what is not known is no reason to refuse
			need += used
		}
	}
	if need == 0 {
		return nil
	}
	if err := l.poolLacks(ctx, need); err != nil {
		return fmt.Errorf("the pool's disk is too full for the %s of the guests' memory: %w", need, err)
	}
	return nil
}

// poolLacks fails if the pool is known to have less room than that.
func (l *Lab) poolLacks(ctx context.Context, room machinefile.Size) error {
	if _, err := l.hv.CheckSpace(ctx, l.record.Backend.Pool, room); errors.As(err, new(*remedy.Error)) {
		return err
	}
	return nil
}

// takeSnapshots stops every guest before it saves the first, so that none has
// seen a message that another has not yet sent.
func (l *Lab) takeSnapshots(ctx context.Context, chosen, running []machine, snapshot hypervisor.Snapshot) error {
	if _, err := l.each(ctx, "", "", running, nil, func(ctx context.Context, m machine, _ func(string)) error {
		if err := l.dir.UpdateMachine(m.name, func(r *state.Machine) { r.ClockBehind = true }); err != nil {
			return err
		}
		return l.hv.Pause(ctx, m.uuid())
	}); err != nil {
		return err
	}
	_, err := l.each(ctx, "snapshot", "saved", chosen, nil, func(ctx context.Context, m machine, stage func(string)) error {
		stage("saving")
		own := snapshot
		own.Machine, own.Memory = m.record, m.state.Active()
		return l.hv.TakeSnapshot(ctx, m.uuid(), own)
	})
	return err
}

// endSave lets the guests of the save that is on record go on, removes what it
// has taken unless that is to be kept, and strikes it from the record.
func (l *Lab) endSave(ctx context.Context, keep bool) error {
	saving := l.record.Saving
	involved := slices.DeleteFunc(l.inOrder(), func(m machine) bool {
		return !slices.Contains(saving.Machines, m.name) || m.state == hypervisor.NotCreated
	})
	if _, err := l.each(ctx, "", "", involved, nil, func(ctx context.Context, m machine, _ func(string)) error {
		if slices.Contains(saving.Paused, m.name) {
			if err := l.hv.Unpause(ctx, m.uuid()); err != nil {
				return err
			}
		}
		if keep {
			return nil
		}
		return l.hv.DeleteSnapshot(ctx, m.uuid(), saving.ID)
	}); err != nil {
		return err
	}
	l.record.Saving = state.Saving{}
	if err := l.saveRecord(); err != nil {
		l.record.Saving = saving
		return err
	}
	return l.reread(ctx)
}
