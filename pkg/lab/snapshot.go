package lab

import (
	"context"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/usage"
)

// A Snapshot is a saved moment of some machines. Its JSON form is a contract.
type Snapshot struct {
	Name     string    `json:"name"`
	Taken    time.Time `json:"taken"`
	Machines []string  `json:"machines"`
	// Memory says that some of the machines were running.
	Memory bool `json:"memory"`
}

// A snapshotIndex has each machine's complete snapshots, oldest first.
type snapshotIndex map[string][]engine.Snapshot

// find returns a machine's snapshot of that name.
func (s snapshotIndex) find(machine, name string) (engine.Snapshot, bool) {
	// The newest counts, should a crash have kept it from replacing another.
	for _, snapshot := range slices.Backward(s[machine]) {
		if snapshot.Name == name {
			return snapshot, true
		}
	}
	return engine.Snapshot{}, false
}

// A snapshotLab is a lab with the machines that a snapshot command is about.
type snapshotLab struct {
	*Lab
	snapshotter engine.Snapshotter
	chosen      []plan.Machine
	index       snapshotIndex
}

// withSnapshots opens a lab for a snapshot command. Without targets, that is about the machines that exist.
func withSnapshots(ctx context.Context, f Folder, mode Mode, targets []string, command func(snapshotLab) error) error {
	l, err := Open(ctx, f, mode)
	if err != nil {
		return err
	}
	defer l.Close()
	chosen, err := l.Choose(targets)
	if err != nil {
		return err
	}
	if len(targets) == 0 {
		chosen = only(chosen, isCreated)
	}
	s, err := l.readSnapshots(ctx, chosen)
	if err != nil {
		return err
	}
	return command(s)
}

func (l *Lab) readSnapshots(ctx context.Context, chosen []plan.Machine) (s snapshotLab, err error) {
	s = snapshotLab{Lab: l, chosen: chosen, index: snapshotIndex{}}
	if s.snapshotter = l.EngineLab().Capabilities().Snapshotter; s.snapshotter == nil {
		return s, engine.Unsupported("snapshots")
	}
	for _, m := range only(chosen, isCreated) {
		all, err := s.snapshotter.Snapshots(ctx, m.Ref())
		if err != nil {
			return s, fmt.Errorf("%s: %w", m.Name, err)
		}
		s.index[m.Name] = slices.DeleteFunc(all, func(one engine.Snapshot) bool { return one.ID == l.Record.Saving.ID })
	}
	return s, nil
}

// Snapshots lists the snapshots of machines, oldest first.
func Snapshots(ctx context.Context, f Folder, targets []string) ([]Snapshot, error) {
	listed := []Snapshot{}
	err := withSnapshots(ctx, f, Read, targets, func(s snapshotLab) error {
		listed = s.list()
		return nil
	})
	return listed, err
}

func (s snapshotLab) list() []Snapshot {
	listed, at := []Snapshot{}, map[string]int{}
	for _, m := range s.chosen {
		for _, one := range s.index[m.Name] {
			if current, _ := s.index.find(m.Name, one.Name); current.ID != one.ID {
				continue
			}
			if _, known := at[one.ID]; !known {
				at[one.ID] = len(listed)
				listed = append(listed, Snapshot{Name: one.Name, Taken: one.Taken})
			}
			entry := &listed[at[one.ID]]
			entry.Machines = append(entry.Machines, m.Name)
			entry.Memory = entry.Memory || one.Memory
		}
	}
	slices.SortFunc(listed, func(a, b Snapshot) int { return a.Taken.Compare(b.Taken) })
	return listed
}

// holders returns the chosen machines that have the snapshot, or an error if none does.
func (s snapshotLab) holders(name string) ([]plan.Machine, error) {
	var holders []plan.Machine
	var known []string
	for _, m := range s.chosen {
		for _, one := range s.index[m.Name] {
			known = append(known, one.Name)
		}
		if _, has := s.index.find(m.Name, name); has {
			holders = append(holders, m)
		}
	}
	if len(holders) == 0 {
		return nil, usage.Errorf("there is no snapshot %q%s: `mctl snapshot list` shows those there are", name, machinefile.Suggest(name, known))
	}
	return holders, nil
}

// DeleteSnapshot removes a snapshot from the targets that have it.
func DeleteSnapshot(ctx context.Context, f Folder, name string, targets []string) error {
	return withSnapshots(ctx, f, Change, targets, func(s snapshotLab) error {
		holders, err := s.holders(name)
		if err == nil {
			err = s.delete(ctx, name)
		}
		if err == nil {
			s.summarize(len(holders), fmt.Sprintf("rid of snapshot %q", name))
		}
		return err
	})
}

// delete removes the snapshots of that name that the index has.
func (s snapshotLab) delete(ctx context.Context, name string) error {
	return s.forEachMachine(ctx, s.chosen, func(ctx context.Context, m plan.Machine) error {
		for _, one := range s.index[m.Name] {
			if one.Name == name {
				if err := s.snapshotter.DeleteSnapshot(ctx, m.Ref(), one.ID); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
