package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"mctl/pkg/system"
)

const (
	maxName       = 24
	maxSocketPath = system.MaxSocketPath
)

// A home is where one helper keeps its files.
type home struct{ Dir, Name string }

func newHome(dir, name string) (home, error) {
	if name == "" || len(name) > maxName || strings.ContainsAny(name, "/\x00") {
		return home{}, fmt.Errorf("%q cannot name a helper: use 1 to %d characters and no slash", name, maxName)
	}
	dir, err := filepath.Abs(dir)
	return home{Dir: dir, Name: name}, err
}

func (h home) socket() string { return filepath.Join(h.Dir, h.Name+".sock") }
func (h home) log() string    { return filepath.Join(h.Dir, h.Name+".log") }

// clear removes what a helper that is gone left behind.
func (h home) clear() error { return errors.Join(remove(h.socket()), remove(h.log())) }

// lock takes the lock for starting or stopping the helper.
func (h home) lock(ctx context.Context) (unlock func(), err error) {
	path := filepath.Join(h.Dir, h.Name+".lock")
	for {
		lock := flock.New(path)
		if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
			return nil, fmt.Errorf("locking the helper %s: %w", h.Name, err)
		}
		// Unlocking removes the file, to leave the folder empty. A lock on a removed file excludes nobody, so
		// in that case try again.
		if held, err := lock.Stat(); err == nil && isSameFile(path, held) {
			return func() {
				os.Remove(path)
				lock.Close()
			}, nil
		}
		lock.Close()
	}
}

// makePrivateDir makes dir if it is missing, and refuses one in which another
// user could put a socket in the place of ours. Others may look into it.
func makePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("making a folder for sockets: %w", err)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if st, ok := info.Sys().(*syscall.Stat_t); !ok || int(st.Uid) != os.Geteuid() || info.Mode()&0o002 != 0 {
		return fmt.Errorf("other users can write to %s, so it cannot hold mctl's sockets: remove it, or point MCTL_RUNTIME_DIR at a folder of your own", dir)
	}
	return nil
}

func checkSocketPath(path string) error {
	if len(path) > maxSocketPath {
		return fmt.Errorf("the socket path %s is longer than the %d bytes that %s allows: point MCTL_RUNTIME_DIR at a shorter path", path, maxSocketPath, system.Name)
	}
	return nil
}

// isSameFile reports whether path names the file that it named before.
func isSameFile(path string, before fs.FileInfo) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(before, now)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A socketFile is the name of a socket that this process has bound.
type socketFile struct {
	path  string
	bound fs.FileInfo
}

func newSocketFile(path string) (socketFile, error) {
	info, err := os.Lstat(path)
	return socketFile{path, info}, err
}

// lost reports whether the file was removed or replaced.
func (f socketFile) lost() bool { return !isSameFile(f.path, f.bound) }

// release removes the file, unless a successor has bound the path since.
func (f socketFile) release() {
	if !f.lost() {
		os.Remove(f.path)
	}
}
