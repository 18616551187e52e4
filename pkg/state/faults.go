package state

import (
	"context"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"mctl/pkg/model"
)

// Faults are those that have been set and not cleared, the oldest first.
type Faults struct {
	Faults []model.Fault `json:"faults"`
}

func (d Dir) faultsFile() string { return filepath.Join(d.root, "faults.json") }

// Faults returns the lab's faults.
func (d Dir) Faults() []model.Fault {
	stored, _ := readJSON[Faults](d.faultsFile())
	return stored.Faults
}

// LockFaults takes the right to change the faults. It is not the lab's lock, so that they can be set during a run.
func (d Dir) LockFaults(ctx context.Context) (unlock func(), err error) {
	lock := flock.New(filepath.Join(d.root, "faults.lock"), flock.SetPermissions(0o600))
	_, err = lock.TryLockContext(ctx, lockPoll)
	return func() { _ = lock.Close() }, err
}

// SaveFaults replaces the lab's faults. The caller holds their lock.
func (d Dir) SaveFaults(faults []model.Fault) error {
	if len(faults) == 0 {
		return os.RemoveAll(d.faultsFile())
	}
	return writeJSON(d.faultsFile(), Faults{faults})
}
