package share

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mctl/pkg/copy"
	"mctl/pkg/system"
)

// incoming is the folder, inside a shared one, in which files wait until they have arrived whole.
const incoming = copy.Incoming

// errBusy says that a file has changed since it was looked at, so that the exchange has to begin again.
var errBusy = errors.New("its files keep changing")

// A hostFolder is the host's copy of a shared folder.
type hostFolder struct {
	root    *os.Root
	entries map[string]hostEntry
}

type hostEntry struct {
	version
	stamp string
	// fresh says that a write could still leave the stamp as it is.
	fresh bool
	err   error // why it cannot be read
}

func (e hostEntry) lastingStamp() string {
	if e.fresh {
		return ""
	}
	return e.stamp
}

func hostStamp(info fs.FileInfo) (stamp string, fresh bool) {
	stat, _ := info.Sys().(*syscall.Stat_t)
	changed, tick := time.Unix(0, system.ChangeTime(info)), 20*time.Millisecond
	if changed.Nanosecond() == 0 {
		tick = 2 * time.Second // the file system keeps no fractions
	}
	return shortDigest(fmt.Sprint(stat.Ino, info.Size(), info.Mode(), info.ModTime().UnixNano(), changed.UnixNano())), time.Since(changed) < tick
}

// scan reads the folder, but for the files whose version one of the guests' ledgers has under the same stamp.
func (h *hostFolder) scan(ctx context.Context, copies []*guestCopy) error {
	h.entries = map[string]hostEntry{}
	wanted := func(name string, isFolder bool) bool {
		if slices.ContainsFunc(copies, func(c *guestCopy) bool { return !c.excludes.Has(name, isFolder) }) {
			return true
		}
		h.entries[name] = hostEntry{version: version{kind: kindOther}}
		return false
	}
	return copy.Walk(h.root, ".", wanted, func(name string, info fs.FileInfo, err error) error {
		e := hostEntry{err: err}
		if err == nil {
			e.stamp, e.fresh = hostStamp(info)
			if i := slices.IndexFunc(copies, func(c *guestCopy) bool { return c.ledger.entries[name].hostStamp == e.stamp }); i >= 0 && info.Mode().IsRegular() {
				e.version = copies[i].ledger.entries[name].agreed
				e.kind = kindFile // whatever the guest says
			} else {
				e.version, e.err = h.read(name, info)
			}
		}
		if e.err != nil {
			e.version = version{kind: kindOther}
		}
		h.entries[name] = e
		return ctx.Err()
	})
}

func (h *hostFolder) read(name string, info fs.FileInfo) (version, error) {
	switch info.Mode().Type() {
	case fs.ModeDir:
		return version{kind: kindFolder}, nil
	case fs.ModeSymlink:
		target, err := h.root.Readlink(name)
		return version{kind: kindLink, content: target}, err
	case 0:
		file, err := h.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return version{}, err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		return fileVersion(info.Mode(), sum.Sum(nil)), err
	}
	return version{kind: kindOther}, nil
}

// errInTheWay says that the host has a folder with content, or a file, where a guest has the other.
var errInTheWay = errors.New("something else is in the way")

// checkUnchanged keeps an edit from being overwritten that was made after the scan.
func (h *hostFolder) checkUnchanged(name string) error {
	was := h.entries[name]
	info, err := h.root.Lstat(name)
	if err != nil {
		if was.absent() {
			return nil
		}
		return errBusy
	}
	if stamp, _ := hostStamp(info); stamp != was.stamp && (was.kind != kindFolder || !info.IsDir()) {
		return errBusy
	}
	return nil
}

func (h *hostFolder) remove(name string) error {
	if err := h.checkUnchanged(name); err != nil {
		return err
	}
	err := h.root.Remove(name)
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EEXIST) {
		return errInTheWay
	} else if err == nil {
		delete(h.entries, name)
	}
	return err
}

func (h *hostFolder) makeFolder(name string, mode fs.FileMode) error {
	if name == "." || h.entries[name].kind == kindFolder {
		return nil
	} else if !h.entries[name].absent() {
		return errInTheWay
	}
	if err := h.makeFolder(path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := h.root.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		return errBusy
	} else if err != nil {
		return err
	}
	h.entries[name] = hostEntry{version: version{kind: kindFolder}}
	return h.root.Chmod(name, mode.Perm()|0o700)
}

// put gives a name the version that a guest has. Only real folders lead there, so nothing is written through a link.
func (h *hostFolder) put(name string, e guestEntry) error {
	if was := h.entries[name]; !was.absent() && (was.kind == kindFolder) != (e.kind == kindFolder) {
		if err := h.remove(name); err != nil {
			return err
		}
	}
	if e.kind == kindFolder {
		return h.makeFolder(name, e.permissions)
	}
	if err := h.makeFolder(path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := h.checkUnchanged(name); err != nil {
		return err
	}
	if err := h.root.Rename(e.staged, name); err != nil {
		return err
	}
	h.entries[name] = hostEntry{version: e.version}
	return nil
}
