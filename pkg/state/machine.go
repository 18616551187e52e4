package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"mctl/pkg/model"
)

// A Machine is what is remembered of one life of a machine, from its creation
// to its destruction. Its hardware is as of its last cold start.
type Machine struct {
	model.Spec

	// TrustedKey is the host key that `mctl trust` has pinned in place of the machine's first.
	TrustedKey string `json:"trusted_key,omitempty"`

	// SavedAs is the identity that the guest was saved with, if it was restored from a checkpoint.
	SavedAs string `json:"saved_as,omitempty"`
	// MayHaveSavedKey says that the guest may still have the checkpoint's client key in place of its own.
	MayHaveSavedKey bool `json:"old_key,omitempty"`

	// HasDisk says that the root disk was made, so that a missing one was lost.
	HasDisk bool `json:"has_disk,omitempty"`
	// Secured says that the guest has shown its pinned host key. From then on no
	// other is accepted.
	Secured bool `json:"secured,omitempty"`
	// Ready says that the machine passed its last readiness check.
	Ready bool `json:"ready,omitempty"`
	// Doas says that the guest has doas in place of sudo, as of that check.
	Doas bool `json:"doas,omitempty"`
	// Destroying says that destroying it has begun.
	Destroying bool `json:"doomed,omitempty"`
	// Provisioned has the keys of the steps that have passed on it.
	Provisioned []string `json:"provisioned,omitempty"`
	// Inputs has, by those keys, the digest of what each step was given.
	Inputs map[string]string `json:"inputs,omitempty"`
	// RenamedSteps has the present key for each of the first release's that it once had, and
	// that its snapshots may still have.
	RenamedSteps map[string]string `json:"renamed_steps,omitempty"`
	// HooksDone has the keys of the after_ready and before_destroy hooks that need not run
	// again.
	HooksDone []string `json:"hooks_done,omitempty"`
	// DiskRaised says that the root disk has been made larger since the machine was last ready.
	DiskRaised bool `json:"disk_raised,omitempty"`
	// ClockBehind says that the guest has stood still since its clock was right.
	ClockBehind bool `json:"clock_behind,omitempty"`
	// TimersBehind says that its disk has come from an earlier time, so that systemd would make up for what lies between.
	TimersBehind bool `json:"timers_behind,omitempty"`
}

// Specs returns the specs of records.
func Specs(records []Machine) []model.Spec {
	specs := make([]model.Spec, len(records))
	for i, record := range records {
		specs[i] = record.Spec
	}
	return specs
}

// Identity returns the guest's machine id, with which its instance id begins.
func (m Machine) Identity() string { return cmp.Or(m.SavedAs, m.UUID) }

// Pass records that a step has passed, with the digest of its inputs if that is known.
func (m *Machine) Pass(key, inputs string) {
	m.Provisioned = append(m.Provisioned, key)
	if inputs == "" {
		return
	}
	if m.Inputs == nil {
		m.Inputs = map[string]string{}
	}
	m.Inputs[key] = inputs
}

// RenameSteps returns the keys of passed steps, with the present ones for those that RenamedSteps has.
func (m Machine) RenameSteps(keys []string) []string {
	keys = slices.Clone(keys)
	for i, key := range keys {
		keys[i] = cmp.Or(m.RenamedSteps[key], key)
	}
	return keys
}

func (d Dir) machinesDir() string { return filepath.Join(d.root, "machines") }

func (d Dir) machineFile(name, file string) string {
	return filepath.Join(d.machinesDir(), name, file)
}

// Machines returns the machines' records by name, and why any others cannot be
// read.
func (d Dir) Machines() (records map[string]Machine, damaged map[string]error, err error) {
	entries, err := os.ReadDir(d.machinesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	records, damaged = map[string]Machine{}, map[string]error{}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		switch m, err := d.Machine(entry.Name()); {
		case err == nil:
			records[m.Name] = m
		case errors.Is(err, ErrDamaged):
			damaged[entry.Name()] = err
		case !errors.Is(err, fs.ErrNotExist): // else it is being made or removed
			return nil, nil, err
		}
	}
	return records, damaged, nil
}

// Machine returns one machine's record.
func (d Dir) Machine(name string) (Machine, error) {
	path := d.machineFile(name, "machine.json")
	m, err := readJSON[Machine](path)
	if err == nil && (m.Name != name || m.UUID == "") {
		return Machine{}, fmt.Errorf("%s %w: it does not describe %s", path, ErrDamaged, name)
	}
	return m, err
}

// SaveMachine replaces a machine's record. The caller holds the lock.
func (d Dir) SaveMachine(m Machine) error {
	err := writeJSON(d.machineFile(m.Name, "machine.json"), m)
	if err == nil && d.holder != nil {
		d.holder.RecordSaved(m)
	}
	return err
}

// UpdateMachine changes a machine's record. The caller holds the lock.
func (d Dir) UpdateMachine(name string, change func(*Machine)) error {
	m, err := d.Machine(name)
	if err != nil {
		return err
	}
	change(&m)
	return d.SaveMachine(m)
}

// RemoveMachine drops a machine's record and keys.
func (d Dir) RemoveMachine(name string) error {
	// The record goes first, so that none is ever left without its keys.
	if err := os.RemoveAll(d.machineFile(name, "machine.json")); err != nil {
		return err
	}
	return os.RemoveAll(d.machineFile(name, ""))
}
