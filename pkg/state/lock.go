package state

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const lockPoll = 50 * time.Millisecond

// A LockedError says that another mctl is changing the lab.
type LockedError struct{ Holder string }

func (e *LockedError) Error() string {
	return fmt.Sprintf("%s is changing this lab: let it finish, or queue behind it with --wait", e.Holder)
}

// Lock takes the right to change the lab for the named command. If another
// process has it, Lock fails with a LockedError, unless queue is set: then it
// tells queue who that is, and waits. The kernel frees the lock of a process
// that dies.
func (d Dir) Lock(ctx context.Context, command string, queue func(holder string)) (unlock func(), err error) {
	d.RepairModes()
	if err := d.create(); err != nil {
		return nil, err
	}
	path := filepath.Join(d.root, "lock")
	lock := flock.New(path, flock.SetPermissions(0o600))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		if queue == nil {
			return nil, &LockedError{Holder: holder(path)}
		}
		queue(holder(path))
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	// The name is a courtesy; a full disk must not stop a destroy over it.
	_ = os.WriteFile(path, fmt.Appendf(nil, "`%s` (pid %d)\n", command, os.Getpid()), 0o600)
	return func() {
		_ = os.Truncate(path, 0)
		d.returnToOwner()
		_ = lock.Unlock()
	}, nil
}

// holder names the lock's holder, who may not have signed it just yet.
func holder(path string) string {
	for range 10 {
		if data, _ := os.ReadFile(path); strings.HasSuffix(string(data), "\n") {
			return strings.TrimSpace(string(data))
		}
		time.Sleep(lockPoll)
	}
	return "another mctl"
}
