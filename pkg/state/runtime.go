package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/gofrs/flock"

	"mctl/pkg/system"
)

// A Runtime is the folder for one user's sockets and locks, shared by all their
// labs. Its path is short, because a socket's must be, and does not depend on
// the login session, because helpers outlive that.
type Runtime string

// OpenRuntime makes the runtime folder if need be, and checks that it is the
// user's alone.
func OpenRuntime(getenv func(string) string) (Runtime, error) {
	dir := getenv("MCTL_RUNTIME_DIR")
	switch {
	case dir != "":
	case os.Geteuid() == 0:
		dir = system.RunDir + "/mctl"
	default:
		dir = "/tmp/mctl-" + strconv.Itoa(os.Geteuid())
	}
	const advice = "set MCTL_RUNTIME_DIR to a short path of your own"
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.Mkdir(dir, 0o700)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("making a folder for sockets: %w: %s", err, advice)
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.IsDir() || int(owner.Uid) != os.Geteuid() || info.Mode().Perm()&0o077 != 0 {
		return "", fmt.Errorf("%s is not a folder that only you can open: remove it, or %s", dir, advice)
	}
	return Runtime(dir), nil
}

// Lock waits for the named lock, which keeps this user's labs from making one
// shared thing twice.
func (r Runtime) Lock(ctx context.Context, name string) (unlock func(), err error) {
	lock := flock.New(filepath.Join(string(r), name+".lock"), flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return nil, fmt.Errorf("locking %s: %w", lock.Path(), err)
	}
	return func() { _ = lock.Unlock() }, nil
}
