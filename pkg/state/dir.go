// Package state keeps .mctl/, the folder beside a machinefile, and its lock.
// Every file in it is replaced atomically, so readers need no lock.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Folder is the name of the state folder.
const Folder = ".mctl"

// ErrDamaged marks a state file that cannot be understood.
var ErrDamaged = errors.New("is damaged")

// A Dir is one lab's state folder, which need not exist yet.
type Dir struct {
	labDir, root string
	instance     string // empty for the default one
	holder       Holder // may be nil
}

// A Holder keeps a copy of the machines' records. Any goroutine may call it.
type Holder interface {
	RecordSaved(Machine)
}

// HeldBy returns the same folder, but tells the holder of each machine's record that is saved through it.
func (d Dir) HeldBy(holder Holder) Dir {
	d.holder = holder
	return d
}

// At returns the state folder of the default instance of the lab in labDir.
func At(labDir string) Dir { return Dir{labDir: labDir, root: filepath.Join(labDir, Folder)} }

// Path returns where the folder is.
func (d Dir) Path() string { return d.root }

// Exists reports whether the folder has been made.
func (d Dir) Exists() bool {
	info, err := os.Stat(d.root)
	return err == nil && info.IsDir()
}

// Find returns the nearest folder at or above dir that holds the state of a lab's instance.
func Find(dir, instance string) (labDir string, found bool) {
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(At(dir).Instance(instance).labFile()); err == nil {
			return dir, true
		}
		if dir == filepath.Dir(dir) {
			return "", false
		}
	}
}

func (d Dir) create() error {
	if err := os.MkdirAll(d.root, 0o700); err != nil {
		return fmt.Errorf("making the lab's state folder: %w", err)
	}
	return writeFile(filepath.Join(d.labDir, Folder, ".gitignore"), []byte("*\n"), 0o600)
}

// writeFile replaces a file atomically, and leaves alone one that is right.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == string(data) {
		return nil
	}
	err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

type record interface {
	Lab | Machine | Timings | DestroyHooks
}

func writeJSON[T record](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, append(data, '\n'), 0o600)
}

// readJSON returns what it could decode even when the file is damaged.
func readJSON[T record](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s %w: %w", path, ErrDamaged, err)
	}
	return value, nil
}
