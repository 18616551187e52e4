package fault

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"mctl/pkg/state"
)

// A record has the faults that have been set and not cleared, the oldest first. It is part of the state's format.
type record struct {
	Faults []Fault `json:"faults"`
}

// Recorded returns the faults that were set and not cleared. Some may have ended since: see Lab.InForce.
func Recorded(dir state.Dir) []Fault {
	var stored record
	if data, err := os.ReadFile(dir.FaultsFile()); err == nil {
		_ = json.Unmarshal(data, &stored) // a damaged file must not stop every command
	}
	for i, f := range stored.Faults {
		if f.ID == 0 { // an earlier release gave none
			stored.Faults[i].ID = nextID(stored.Faults)
		}
	}
	return stored.Faults
}

func nextID(faults []Fault) int {
	last := 0
	for _, f := range faults {
		last = max(last, f.ID)
	}
	return last + 1
}

// Lock takes the right to change a lab's faults. It is not the lab's lock, so that they can be set during a run.
func Lock(ctx context.Context, dir state.Dir) (unlock func(), err error) {
	if !dir.Exists() {
		return func() {}, nil
	}
	lock := flock.New(filepath.Join(dir.Path(), "faults.lock"), flock.SetPermissions(0o600))
	_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	return func() { _ = lock.Close() }, err
}

func save(dir state.Dir, faults []Fault) error {
	if len(faults) == 0 {
		return os.RemoveAll(dir.FaultsFile())
	}
	data, err := json.MarshalIndent(record{faults}, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(dir.FaultsFile(), append(data, '\n'), 0o600, renameio.WithTempDir(dir.Path()))
}

// Record stores the faults of the lab that a new one is made from. Renew sets them.
func Record(dir state.Dir, faults []Fault) error { return save(dir, faults) }
