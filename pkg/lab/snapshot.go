package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
)

// A Snapshot is a saved moment of some machines. Its JSON form is a contract.
type Snapshot struct {
	Name     string    `json:"name"`
	Taken    time.Time `json:"taken"`
	Machines []string  `json:"machines"`
	// Memory says that some of the machines were running.
	Memory bool `json:"memory"`
}

// A shelf holds machines' snapshots, oldest first.
type shelf map[string][]hypervisor.Snapshot

// find returns a machine's snapshot of that name.
func (s shelf) find(machine, name string) (hypervisor.Snapshot, bool) {
	// The newest counts, should a crash have kept it from replacing another.
	for _, snapshot := range slices.Backward(s[machine]) {
		if snapshot.Name == name {
			return snapshot, true
		}
	}
	return hypervisor.Snapshot{}, false
}

// openShelf returns the targets that exist, and their complete snapshots.
func (l *Lab) openShelf(ctx context.Context, a access, targets []string) ([]machine, shelf, error) {
	if err := l.open(ctx, a); err != nil {
		return nil, nil, err
	}
	chosen, err := l.choose(targets)
	if err != nil {
		return nil, nil, err
	}
	if len(targets) == 0 {
		chosen = slices.DeleteFunc(chosen, func(m machine) bool { return m.state == hypervisor.NotCreated })
	}
	s, err := l.readShelf(ctx, chosen)
	if err != nil {
		return nil, nil, err
	}
	return chosen, s, nil
}

func (l *Lab) readShelf(ctx context.Context, machines []machine) (shelf, error) {
	s := shelf{}
	for _, m := range machines {
		if m.state == hypervisor.NotCreated {
			continue
		}
		all, err := l.hv.Snapshots(ctx, m.uuid())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
		s[m.name] = slices.DeleteFunc(all, func(one hypervisor.Snapshot) bool { return one.ID == l.record.Saving.ID })
	}
	return s, nil
}

// Snapshots lists the snapshots of machines, oldest first.
func (l *Lab) Snapshots(ctx context.Context, targets []string) ([]Snapshot, error) {
	chosen, s, err := l.openShelf(ctx, read, targets)
	listed, at := []Snapshot{}, map[string]int{}
	for _, m := range chosen {
		for _, one := range s[m.name] {
			if current, _ := s.find(m.name, one.Name); current.ID != one.ID {
				continue
			}
			i, known := at[one.ID]
			if !known {
				i, listed = len(listed), append(listed, Snapshot{Name: one.Name, Taken: one.Taken})
				at[one.ID] = i
			}
			listed[i].Machines, listed[i].Memory = append(listed[i].Machines, m.name), listed[i].Memory || one.Memory
		}
	}
	slices.SortFunc(listed, func(a, b Snapshot) int { return a.Taken.Compare(b.Taken) })
	return listed, err
}

// holders narrows machines to those that have the snapshot. With strict, it is
// an error that one does not.
func (s shelf) holders(chosen []machine, name string, strict bool) ([]machine, error) {
	var holders []machine
	var known []string
	var lacking error
	for _, m := range chosen {
		for _, one := range s[m.name] {
			known = append(known, one.Name)
		}
		if _, has := s.find(m.name, name); has {
			holders = append(holders, m)
		} else if strict {
			lacking = errors.Join(lacking, fmt.Errorf("%s has no snapshot %q", m.name, name))
		}
	}
	if len(holders) == 0 {
		lacking = fmt.Errorf("there is no snapshot %q%s: `mctl snapshot list` shows those there are", name, machinefile.Suggest(name, known))
	}
	return holders, usage(lacking)
}

// DeleteSnapshot removes a snapshot from the targets that have it.
func (l *Lab) DeleteSnapshot(ctx context.Context, name string, targets []string) error {
	chosen, s, err := l.openShelf(ctx, change, targets)
	if err != nil {
		return err
	}
	if chosen, err = s.holders(chosen, name, false); err != nil {
		return err
	}
	started := time.Now()
	if err = l.deleteSnapshots(ctx, chosen, s, name); err == nil {
		l.summarize(len(chosen), fmt.Sprintf("rid of snapshot %q", name), started)
	}
	return err
}

func (l *Lab) deleteSnapshots(ctx context.Context, chosen []machine, s shelf, name string) error {
	_, err := l.each(ctx, "", "", chosen, nil, func(ctx context.Context, m machine, _ func(string)) error {
		for _, one := range s[m.name] {
			if one.Name == name {
				if err := l.hv.DeleteSnapshot(ctx, m.uuid(), one.ID); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return err
}
