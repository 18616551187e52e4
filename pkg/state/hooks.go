package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"mctl/pkg/model"
)

// DestroyHooks are a machine's destroy hooks with what they are told about it. They
// are kept because by then the machinefile may no longer name the machine.
type DestroyHooks struct {
	Format  int      `json:"format"`
	Machine string   `json:"machine"`
	UUID    string   `json:"uuid"`
	Env     []string `json:"env"`
	Hooks   []Hook   `json:"hooks"`
}

// A Hook is a stored machinefile.Hook.
type Hook struct {
	Key        string          `json:"key"`
	Everywhere bool            `json:"everywhere,omitempty"`
	Name       string          `json:"name"`
	Event      model.HookEvent `json:"event"`
	Command    string          `json:"command"`
	InGuest    bool            `json:"in_guest,omitempty"`
	Timeout    time.Duration   `json:"timeout_ns"`
	Continue   bool            `json:"continue,omitempty"`
}

// DestroyHooks returns what is remembered for a machine that exists, or zero.
func (d Dir) DestroyHooks(name string) DestroyHooks {
	f, _ := readJSON[DestroyHooks](d.machineFile(name, "farewell.json"))
	return f
}

// SaveDestroyHooks replaces what is remembered for a machine that exists.
func (d Dir) SaveDestroyHooks(f DestroyHooks) error {
	return saveDestroyHooks(d.machineFile(f.Machine, "farewell.json"), f)
}

func saveDestroyHooks(path string, f DestroyHooks) error {
	if len(f.Hooks) == 0 {
		return os.RemoveAll(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f.Format = Format
	return writeJSON(path, f)
}

func (d Dir) pendingDir() string { return filepath.Join(d.root, "owed") }

// SavePendingHooks records the after_destroy hooks that have yet to pass for a machine.
// The record outlives the machine, and goes with its last hook.
func (d Dir) SavePendingHooks(f DestroyHooks) error {
	return saveDestroyHooks(filepath.Join(d.pendingDir(), f.UUID+".json"), f)
}

// PendingHooks returns all that SavePendingHooks has recorded.
func (d Dir) PendingHooks() ([]DestroyHooks, error) {
	entries, err := os.ReadDir(d.pendingDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var pending []DestroyHooks
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue // a write that was cut off
		}
		f, err := readJSON[DestroyHooks](filepath.Join(d.pendingDir(), entry.Name()))
		if err := errors.Join(d.checkFormat(f.Format), err); err != nil {
			return nil, err
		}
		pending = append(pending, f)
	}
	return pending, nil
}

// ForgetPendingHooks drops every hook that has yet to pass.
func (d Dir) ForgetPendingHooks() error { return os.RemoveAll(d.pendingDir()) }
