package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/fabric"
	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// RestoreSnapshot puts machines back to a snapshot, and those that were running
// then through the barrier. It never provisions.
func (l *Lab) RestoreSnapshot(ctx context.Context, name string, targets []string) error {
	r := l.newRun()
	chosen, s, err := l.openShelf(ctx, change, targets)
	if err != nil {
		return err
	}
	_, err = r.restore(ctx, chosen, s, name, len(targets) > 0)
	return err
}

// PopSnapshot restores the targets' last pushed snapshot and, unless it is to be
// kept, deletes it.
func (l *Lab) PopSnapshot(ctx context.Context, targets []string, keep bool) error {
	r := l.newRun()
	chosen, s, err := l.openShelf(ctx, change, targets)
	if err != nil {
		return err
	}
	var last hypervisor.Snapshot
	for _, snapshots := range s {
		for _, one := range snapshots {
			if one.Pushed && one.Taken.After(last.Taken) {
				last = one
			}
		}
	}
	if !last.Pushed {
		return usage(errors.New("there is no snapshot to pop: `mctl snapshot push` makes one"))
	}
	restored, err := r.restore(ctx, chosen, s, last.Name, len(targets) > 0)
	if err != nil || keep {
		return err
	}
	return l.deleteSnapshots(ctx, restored, s, last.Name)
}

func (r *run) restore(ctx context.Context, chosen []machine, s shelf, name string, strict bool) ([]machine, error) {
	holders, err := s.holders(chosen, name, strict)
	if err != nil {
		return nil, err
	}
	if others := slices.DeleteFunc(names(chosen), func(n string) bool { return slices.Contains(names(holders), n) }); len(others) > 0 {
		r.notice("not in the snapshot, and left as they are: %s", strings.Join(others, ", "))
	}
	var live []string
	layout := r.layout()
	for _, m := range holders {
		snapshot, _ := s.find(m.name, name)
		if !m.made() {
			return nil, m.unreachable()
		}
		if snapshot.Memory {
			live = append(live, m.name)
		}
		layout.Machines[slices.IndexFunc(layout.Machines, func(r state.Machine) bool { return r.Name == m.name })] = restored(m.record, snapshot)
	}
	if err := fabric.CheckPlaces(layout, live); err != nil {
		return nil, usage(fmt.Errorf("snapshot %q no longer fits the lab: %w", name, err))
	}
	var starting, going []state.Machine
	for _, record := range layout.Machines {
		if m := r.machine(record.Name); slices.Contains(names(holders), m.name) && m.state.Active() {
			going = append(going, m.record)
		}
		if slices.Contains(live, record.Name) {
			starting = append(starting, record)
		}
	}
	if err := r.fabric.CheckPorts(starting, going); err != nil {
		return nil, err
	}
	site, err := r.site(ctx)
	if err != nil {
		return nil, err
	}
	site.Layout = layout
	if len(live) > 0 {
		if err := r.fabric.Build(ctx, layout); err != nil {
			return nil, err
		}
	}

	if err := r.revertAll(ctx, holders, s, name); err != nil {
		return nil, err
	}
	r.lap("restore")
	if len(live) == 0 {
		r.summarize(len(holders), "restored, and stopped as then", r.started)
		return holders, r.tidy(ctx)
	}
	live = slices.DeleteFunc(live, func(name string) bool { return slices.Contains(r.leftovers(), name) })
	roster, err := r.boot(ctx, site, live, false, sideBySide)
	if err != nil {
		return nil, err
	}
	r.lap("check")
	return holders, r.finish(ctx, roster, live, nil)
}

// revertAll has every guest back, and paused, before the first goes on. It is on record until
// then, so that the next command finishes it after an interruption.
func (l *Lab) revertAll(ctx context.Context, machines []machine, s shelf, name string) error {
	l.record.Restoring = state.Restoring{Name: name, Machines: names(machines)}
	if err := l.saveRecord(); err != nil {
		return err
	}
	_, failure := l.each(ctx, "restore", "restored", machines, nil, func(ctx context.Context, m machine, stage func(string)) error {
		stage("restoring")
		snapshot, _ := s.find(m.name, name)
		return l.revert(ctx, m, snapshot)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	l.record.Restoring = state.Restoring{}
	if err := l.saveRecord(); err != nil {
		return errors.Join(failure, err)
	}
	if failure != nil {
		return fmt.Errorf("%w\n  The machines that were restored are paused. Run the restore again, or let them go on with `mctl resume`.", failure)
	}
	if _, err := l.each(ctx, "", "", machines, nil, func(ctx context.Context, m machine, _ func(string)) error {
		return l.hv.Unpause(ctx, m.uuid())
	}); err != nil {
		return err
	}
	if err := l.reread(ctx); err != nil {
		return err
	}
	// A domain comes back with the label that it had, and the lab may have moved since.
	return l.settleIn(ctx)
}

// finishRestore takes up a restore that was cut off, for those of its machines that are left.
func (l *Lab) finishRestore(ctx context.Context) error {
	pending := l.record.Restoring
	if pending.Name == "" {
		return nil
	}
	l.notice("finishing the restore of snapshot %q, which was cut off", pending.Name)
	machines := slices.DeleteFunc(l.inOrder(), func(m machine) bool { return !m.made() || !slices.Contains(pending.Machines, m.name) })
	s, err := l.readShelf(ctx, machines)
	if err != nil {
		return err
	}
	machines, _ = s.holders(machines, pending.Name, false) // none is no error here
	if err := l.fabric.Build(ctx, l.layout()); err != nil {
		return err
	}
	return l.revertAll(ctx, machines, s, pending.Name)
}

func (l *Lab) revert(ctx context.Context, m machine, snapshot hypervisor.Snapshot) error {
	// Until it is known which disk the machine has, it counts only the steps that
	// both have had.
	if err := l.dir.UpdateMachine(m.name, func(r *state.Machine) {
		then := restored(*r, snapshot).Provisioned
		r.Provisioned = slices.DeleteFunc(r.Provisioned, func(step string) bool { return !slices.Contains(then, step) })
	}); err != nil {
		return err
	}
	if err := l.hv.Revert(ctx, m.uuid(), snapshot); err != nil {
		return err
	}
	if err := l.dir.SaveMachine(restored(m.record, snapshot)); err != nil || snapshot.Memory {
		return err
	}
	return l.fabric.Disconnect(ctx, m.name)
}

// restored returns the record that a machine has once it is back at a snapshot.
func restored(now state.Machine, snapshot hypervisor.Snapshot) state.Machine {
	then := snapshot.Machine
	then.SSHPort, then.ClockBehind = now.SSHPort, snapshot.Memory
	then.Provisioned, then.RenamedSteps = renameSteps(then.Provisioned, now.RenamedSteps), now.RenamedSteps
	return then
}
