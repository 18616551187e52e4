package prune

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"mctl/pkg/engine"
)

// listFormat is the version of a List's files.
const listFormat = 1

// A List is the folder in which every command notes where it has found its lab, in a file for each lab.
// The engine's labels say that too, but only a command that changes the lab may change them.
// A lab need not be in the list: an earlier release may have made it, or a command with another MCTL_HOME.
type List string

// ListIn returns the list that is kept in mctl's home.
func ListIn(home string) List { return List(filepath.Join(home, "labs")) }

// An entry says where a lab was last used.
type entry struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	// Mount and Disk are as in a label.
	Mount string `json:"mount"`
	Disk  string `json:"disk"`
	// Inode tells the folder from another that has taken its name.
	Inode uint64 `json:"inode"`
}

func (l List) file(id string) string { return filepath.Join(string(l), filepath.Base(id)+".json") }

// Record notes that a lab is in the place that its label names.
func (l List) Record(lab engine.Label) error {
	data, err := json.Marshal(entry{listFormat, lab.Path, lab.Mount, lab.Disk, inodeOf(lab.Path)})
	if old, _ := os.ReadFile(l.file(lab.ID)); err != nil || bytes.Equal(old, data) {
		return err
	}
	if err := os.MkdirAll(string(l), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(l.file(lab.ID), data, 0o600, renameio.WithTempDir(string(l)))
}

// Forget drops a lab that is gone from a folder, unless it was last used in another.
func (l List) Forget(id, folder string) {
	if e, _ := l.find(id); e.Path == folder {
		l.remove(id)
	}
}

// remove need not succeed: the entry of a lab that is gone does no harm.
func (l List) remove(id string) { _ = os.Remove(l.file(id)) }

// find returns a lab's entry, which is zero if it has none.
func (l List) find(id string) (e entry, err error) {
	data, err := os.ReadFile(l.file(id))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return entry{}, nil
	} else if err == nil {
		err = json.Unmarshal(data, &e)
	}
	switch {
	case e.Format > listFormat:
		return entry{}, fmt.Errorf("%s has format %d, and this mctl reads up to %d: upgrade mctl", l.file(id), e.Format, listFormat)
	case err != nil:
		return entry{}, fmt.Errorf("cannot read where it was last used (%w): remove %s if the lab is to go", err, l.file(id))
	}
	return e, nil
}

// label returns the lab's label as it would be in the entry's place.
func (e entry) label(lab engine.Label) engine.Label {
	lab.Path, lab.Mount, lab.Disk = e.Path, e.Mount, e.Disk
	return lab
}

func (e entry) isStillThere() bool { return e.Inode != 0 && e.Inode == inodeOf(e.Path) }

// inodeOf returns zero for a file that cannot be looked at.
func inodeOf(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return stat.Ino
}
