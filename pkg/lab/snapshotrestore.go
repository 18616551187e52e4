package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/fault"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/share"
	"mctl/pkg/state"
	"mctl/pkg/step/ansible"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// RestoreSnapshot puts machines back to a snapshot, and those that were running
// then through the barrier. It never provisions. discard is as in DestroyOptions.
func RestoreSnapshot(ctx context.Context, f Folder, name string, targets []string, discard bool) error {
	return withSnapshots(ctx, f, Change, targets, func(s snapshotLab) error { return s.restore(ctx, name, targets, discard) })
}

// PopSnapshot restores the targets' last pushed snapshot and, unless it is to be
// kept, deletes it.
func PopSnapshot(ctx context.Context, f Folder, targets []string, keep, discard bool) error {
	return withSnapshots(ctx, f, Change, targets, func(s snapshotLab) error {
		var last engine.Snapshot
		for _, snapshots := range s.index {
			for _, one := range snapshots {
				if one.Pushed && one.Taken.After(last.Taken) {
					last = one
				}
			}
		}
		if !last.Pushed {
			return usage.Errorf("there is no snapshot to pop: `mctl snapshot push` makes one")
		}
		if err := s.restore(ctx, last.Name, targets, discard); err != nil || keep {
			return err
		}
		return s.delete(ctx, last.Name)
	})
}

func (s snapshotLab) restore(ctx context.Context, name string, targets []string, discard bool) error {
	holders, err := s.holders(name)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(plan.Names(s.chosen), func(other string) bool { return slices.Contains(plan.Names(holders), other) })
	if len(targets) > 0 && len(others) > 0 {
		for _, other := range others {
			err = errors.Join(err, fmt.Errorf("%s has no snapshot %q", other, name))
		}
		return usage.Wrap(err)
	} else if len(others) > 0 {
		s.Emit.Notice("not in the snapshot, and left as they are: %s", strings.Join(others, ", "))
	}
	live, err := s.prepareRestore(ctx, holders, name)
	if err != nil {
		return err
	}
	s.warnOfStoppedShares(holders)
	if err := s.finalSync(ctx, holders, discard); err != nil {
		return err
	}
	if err := s.revertAll(ctx, holders, name); err != nil {
		return err
	}
	if err := s.RenewFaults(ctx); err != nil {
		return err
	}
	s.lap("restore")
	if len(live) == 0 {
		s.summarize(len(holders), "restored, and stopped as then")
		return s.tidy(ctx)
	}
	live = slices.DeleteFunc(live, func(name string) bool { return slices.Contains(s.Leftovers(), name) })
	roster, err := s.check(ctx, live, tasks.DefaultLimit)
	if err != nil {
		return err
	}
	s.lap("check")
	ready := only(roster.Outcomes().Passed(), func(name string) bool { return slices.Contains(live, name) })
	return s.finish(ctx, roster, live, s.shareAs(ctx, ready, share.SendOnly))
}

// prepareRestore refuses a snapshot that no longer fits the lab or the host, and starts the networks
// for it. It returns the machines that will run.
func (s snapshotLab) prepareRestore(ctx context.Context, holders []plan.Machine, name string) (live []string, err error) {
	var starting, stopping []model.Spec
	layout := s.Layout()
	for _, m := range holders {
		if !m.Made() {
			return nil, m.Unreachable()
		}
		snapshot, _ := s.index.find(m.Name, name)
		if check := s.EngineLab().Capabilities().CheckRevert; check != nil {
			if err := check(ctx, m.Record.Spec, snapshot); err != nil {
				return nil, err
			}
		}
		then, err := restored(m.Record, snapshot)
		if err != nil {
			return nil, err
		}
		layout.Machines[slices.IndexFunc(layout.Machines, func(r state.Machine) bool { return r.Name == m.Name })] = then
		if snapshot.Memory || snapshot.Boot {
			starting = append(starting, then.Spec)
		}
		if snapshot.Boot || (snapshot.Memory && !staysPaused(snapshot, m.Name)) {
			live = append(live, m.Name)
		}
		if m.State.Active() {
			stopping = append(stopping, m.Record.Spec)
		}
	}
	if _, err := s.Engine.OpenStorage(ctx, s.Record.Site.Pool); err != nil || len(starting) == 0 {
		return nil, err
	}
	if err := ipam.CheckAddresses(layout, live); err != nil {
		return nil, usage.Errorf("snapshot %q no longer fits the lab: %w", name, err)
	}
	if err := s.EngineLab().CheckPorts(starting, stopping); err != nil {
		return nil, err
	}
	return live, s.EngineLab().EnsureNetworks(ctx, layout.Topology())
}

func staysPaused(snapshot engine.Snapshot, machine string) bool {
	return fault.Has(snapshot.Faults, fault.Pause, machine)
}

// revertAll has every guest back, and paused, before it resumes the first. It is on record until
// then, so that the next command finishes it after an interruption.
func (s snapshotLab) revertAll(ctx context.Context, machines []plan.Machine, name string) error {
	s.Record.Restoring = state.Restoring{Name: name, Machines: plan.Names(machines)}
	if err := s.SaveRecord(); err != nil {
		return err
	}
	failure := s.sharedFolders().Restore(ctx, machines, func() error {
		return s.each(ctx, tasks.Phase{Name: "restore", Goal: "restored"}, machines, func(ctx context.Context, m plan.Machine, stage func(string)) error {
			stage("restoring")
			snapshot, _ := s.index.find(m.Name, name)
			return s.revert(ctx, m.Record, snapshot)
		}).Err()
	})
	if failure == nil && len(machines) > 0 {
		snapshot, _ := s.index.find(machines[0].Name, name)
		failure = s.restoreFaults(ctx, plan.Names(machines), snapshot.Faults)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.Record.Restoring = state.Restoring{}
	if err := s.SaveRecord(); err != nil {
		return errors.Join(failure, err)
	}
	if failure != nil {
		return fmt.Errorf("%w\n  The machines that were restored are paused. Run the restore again, or let them go on with `mctl resume`.", failure)
	}
	if err := s.forEachMachine(ctx, machines, func(ctx context.Context, m plan.Machine) error {
		switch snapshot, _ := s.index.find(m.Name, name); {
		case snapshot.Boot:
			return s.EngineLab().Start(ctx, m.Record.Spec)
		case staysPaused(snapshot, m.Name):
			return nil
		}
		return s.EngineLab().Unpause(ctx, m.Record.Spec)
	}); err != nil {
		return err
	}
	if err := s.askEngine(ctx); err != nil {
		return err
	}
	// A machine comes back with the label that it had, and the lab may have moved since.
	return s.UpdateLabel(ctx)
}

// finishRestore takes up a restore that was cut off, for those of its machines that are left.
func (l *Lab) finishRestore(ctx context.Context) error {
	pending := l.Record.Restoring
	l.Emit.Notice("finishing the restore of snapshot %q, which was cut off", pending.Name)
	s, err := l.readSnapshots(ctx, only(l.named(pending.Machines), plan.Machine.Made))
	if err != nil {
		return err
	}
	machines, _ := s.holders(pending.Name) // none is no error here
	if err := l.EngineLab().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
		return err
	}
	return s.revertAll(ctx, machines, pending.Name)
}

func (s snapshotLab) revert(ctx context.Context, now state.Machine, snapshot engine.Snapshot) error {
	then, err := restored(now, snapshot)
	if err != nil {
		return err
	}
	// Until it is known which disk the machine has, only the steps that have passed on both count.
	if err := s.State.UpdateMachine(now.Name, func(r *state.Machine) {
		r.Provisioned = only(r.Provisioned, func(step string) bool { return slices.Contains(then.Provisioned, step) })
	}); err != nil {
		return err
	}
	if err := ansible.Forget(s.State, now.Name); err != nil {
		return err
	}
	if err := s.snapshotter.Revert(ctx, now.Spec, snapshot); err != nil {
		return err
	}
	return s.State.SaveMachine(then)
}

// restored returns the record that a machine has once it is back at a snapshot.
func restored(now state.Machine, snapshot engine.Snapshot) (then state.Machine, _ error) {
	if err := json.Unmarshal(snapshot.Record, &then); err != nil {
		return then, fmt.Errorf("reading the record of %s in snapshot %q: %w", now.Name, snapshot.Name, err)
	}
	then.Private, then.ClockBehind, then.TimersBehind = now.Private, snapshot.Memory, true
	then.Provisioned, then.RenamedSteps = now.RenameSteps(then.Provisioned), now.RenamedSteps
	return then, nil
}
