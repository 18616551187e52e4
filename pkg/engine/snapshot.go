package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"mctl/pkg/fault"
	"mctl/pkg/model"
)

// A Snapshotter saves machines and puts them back.
type Snapshotter interface {
	// TakeSnapshot saves a machine's disks and, if the snapshot is to have it, its memory.
	TakeSnapshot(ctx context.Context, m model.Spec, s Snapshot) error
	// Snapshots returns a machine's snapshots, oldest first.
	Snapshots(ctx context.Context, m model.Spec) ([]Snapshot, error)
	// Revert puts a machine back to a snapshot: paused if that has memory, and else off.
	Revert(ctx context.Context, m model.Spec, s Snapshot) error
	DeleteSnapshot(ctx context.Context, m model.Spec, id string) error
}

// A Snapshot is one machine's part of a saved moment. Its JSON form is a stored format.
type Snapshot struct {
	Format int `json:"format"`
	// ID is shared by the parts that were taken together. It is what the engine goes by, so that
	// a new snapshot can be complete before it replaces one of the same Name.
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	Taken  time.Time `json:"taken"`
	Memory bool      `json:"memory"`
	// Boot says that the machine ran and its memory was not saved, so that a restore boots it.
	Boot bool `json:"boot,omitempty"`
	// Pushed says that it is on the stack of push and pop.
	Pushed bool `json:"pushed,omitempty"`
	// Faults are those of the lab that were in force.
	Faults []fault.Fault `json:"faults,omitempty"`
	// Record is the machine's record of then, which the engine stores and does not read.
	Record json.RawMessage `json:"machine"`
}

const snapshotFormat = 1

// SnapshotName returns what an engine calls the snapshot with that id.
func SnapshotName(id string) string { return "mctl-" + id }

// Describe returns the text that an engine stores with the snapshot.
func (s Snapshot) Describe() string {
	s.Format = snapshotFormat
	text, _ := json.Marshal(s) // Record came from JSON
	return string(text)
}

// ReadSnapshots takes the texts of a machine's snapshots by their names, and returns mctl's, oldest first.
func ReadSnapshots(descriptions map[string]string) (all []Snapshot, _ error) {
	for name, text := range descriptions {
		var s Snapshot
		// A snapshot that the user has taken may have a copy of the text of mctl's last one.
		switch err := json.Unmarshal([]byte(text), &s); {
		case s.Format > snapshotFormat && strings.HasPrefix(name, SnapshotName("")):
			return nil, fmt.Errorf("snapshot %s has format %d, and this mctl reads up to %d: upgrade mctl", s.Name, s.Format, snapshotFormat)
		case err == nil && name == SnapshotName(s.ID):
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return cmp.Or(a.Taken.Compare(b.Taken), cmp.Compare(a.ID, b.ID)) })
	return all, nil
}
