package guesttest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
)

// Roots has the folders in which one engine's guests run their commands. A guest keeps its folder from one command
// to the next, because shared folders know a file by its inode. A disk that is restored or cloned gets a new one.
type Roots struct {
	mu  sync.Mutex
	all []*root // the last used at the end
}

// idleRootsKept bounds the folders of a test with thousands of guests.
const idleRootsKept = 64

type root struct {
	disk     Files // whose folder it is
	commands int   // how many are running; Roots.mu guards it

	mu    sync.Mutex
	dir   string
	holds Files // what was last written to the folder, or read from it
}

// NewRoots returns Roots that are removed when the test ends.
func NewRoots(t testing.TB) *Roots {
	r := &Roots{}
	t.Cleanup(func() {
		for _, one := range r.all {
			one.remove()
		}
	})
	return r
}

func (r *Roots) take(disk Files) (_ *root, release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := &root{disk: disk}
	if i := slices.IndexFunc(r.all, func(one *root) bool { return reflect.ValueOf(one.disk).Pointer() == reflect.ValueOf(disk).Pointer() }); i >= 0 {
		taken = r.all[i]
		r.all = slices.Delete(r.all, i, i+1)
	}
	taken.commands++
	if r.all = append(r.all, taken); len(r.all) > idleRootsKept {
		if i := slices.IndexFunc(r.all, func(one *root) bool { return one.commands == 0 }); i >= 0 {
			r.all[i].remove()
			r.all = slices.Delete(r.all, i, i+1)
		}
	}
	return taken, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		taken.commands--
	}
}

func (r *root) remove() {
	_ = filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(path, 0o700)
		}
		return err
	})
	_ = os.RemoveAll(r.dir)
}

// run runs a command line in the guest's folder, and then makes its changes to the guest's files.
func (s Server) run(ctx context.Context, line string, stdin io.Reader, stdout, stderr io.Writer) (status int, err error) {
	root, release := s.Roots.take(s.Files)
	defer release()
	user, err := s.fill(root)
	if err == nil {
		status, err = runInSandbox(ctx, root.dir, user, line, stdin, stdout, stderr)
	}
	root.mu.Lock()
	defer root.mu.Unlock()
	before, after := root.holds, Files{}
	if err == nil {
		err = after.pack(root.dir, "")
	}
	if err != nil {
		fmt.Fprintln(stderr, "the fake guest cannot run commands:", err)
		return 126, nil
	}
	root.holds = after
	return status, s.Do("command", func() { s.Files.merge(before, after) })
}

// fill brings the folder up to date with the guest's files, and returns who logs in.
func (s Server) fill(root *root) (user string, err error) {
	root.mu.Lock()
	defer root.mu.Unlock()
	var files Files
	if err := s.Do("", func() {
		files = skeleton(s.Files[userFile])
		maps.Copy(files, s.Files)
	}); err != nil {
		return "", err
	}
	if root.dir == "" {
		if root.dir, err = os.MkdirTemp("", "fake-guest"); err != nil {
			return "", err
		}
	}
	files.complete()
	err = files.unpack(root.dir, root.holds)
	root.holds = files
	return files[userFile], err
}
