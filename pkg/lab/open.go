package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/prune"
	"mctl/pkg/state"
	"mctl/pkg/usage"
)

// A Mode is what an operation may do to a lab.
type Mode int

// The modes.
const (
	Read     Mode = iota // takes no lock, and changes nothing
	Examine              // is Read, but starts the engine even if that has no machines
	Change               // takes the lock
	Teardown             // takes it only to stop or remove machines, which little may get in the way of
	Create               // takes it, and may make the lab
)

func (m Mode) writes() bool { return m >= Change }

// A Workspace is a folder with what exists of its lab. It serves one operation. The goroutines of its
// machines may save their records and call its methods that only read.
type Workspace struct {
	Folder
	Runtime state.Runtime
	Engine  engine.Engine
	// Record has no ID while the lab does not exist, unless it is about to.
	Record state.Lab
	// Machines has those of which anything exists, with the one copy of their records.
	Machines map[string]plan.Machine
	// machinesLock guards that map while machines are worked on side by side.
	machinesLock sync.RWMutex

	mode  Mode
	place engine.Label // the part of the label that says where the folder is
	// adopted says that the lab has lost its records, and was found by its folder.
	adopted bool
	unlock  func()
}

// Open finds out what exists of the lab. The caller closes the result.
func (f Folder) Open(ctx context.Context, mode Mode) (_ *Workspace, err error) {
	if err := cmp.Or(f.checkURI(), f.checkOwner(mode)); err != nil {
		return nil, err
	}
	w := &Workspace{Folder: f, mode: mode, place: prune.PlaceOf(f.File.Dir), unlock: func() {}}
	w.State = f.State.HeldBy(w)
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	if err := w.lock(ctx); err != nil {
		return nil, err
	}
	if err := w.readRecords(); err != nil {
		return nil, err
	}
	if err := w.connect(ctx); err != nil {
		return nil, err
	}
	if err := w.findMachines(ctx); err != nil {
		return nil, err
	}
	if w.Record.ID == "" && mode == Create {
		w.Record = state.Lab{ID: NewID(), Slug: slug(f.File.Name), Site: state.Site{Pool: f.File.Pool()}}
	}
	if mode == Create {
		if err := w.reclaim(); err != nil {
			return nil, err
		}
	}
	info := w.Engine.Info()
	w.Record.Site.URI, w.Record.Site.Home, w.Record.Site.Private = info.URI, info.Home, info.Private
	// Machines found only by their folder may be those of a lab that was moved
	// away from here, which must not come to look like a copy of this one.
	if len(w.Machines) == 0 || w.Keyless() {
		return w, nil
	}
	if err := w.UpdateLabel(ctx); err != nil {
		return nil, err
	}
	if err := w.upgradeStepKeys(); err != nil {
		return nil, err
	}
	return w, nil
}

// Close lets go of the engine and the lock.
func (w *Workspace) Close() {
	if w.Engine != nil {
		w.Engine.Close()
	}
	if w.mode.writes() {
		w.forgetPlace()
	}
	w.unlock()
}

// checkOwner lets another user, who can only be root, do no more than look. Even that would
// start a rootless daemon in the owner's folders.
func (f Folder) checkOwner(mode Mode) error {
	err := f.State.CheckOwner()
	if err == nil {
		return nil
	}
	if record, unreadable := f.State.Lab(); !mode.writes() && unreadable == nil && record.Site.Home == "" {
		return nil
	}
	return usage.Wrap(err)
}

func (w *Workspace) lock(ctx context.Context) error {
	if !w.mode.writes() {
		return nil
	}
	var queue func(string)
	if w.Wait {
		queue = func(holder string) { w.Emit.Notice("waiting for %s to finish", holder) }
	}
	unlock, err := w.State.Lock(ctx, w.Command, queue)
	if err == nil {
		w.unlock = unlock
	}
	return err
}

func (w *Workspace) readRecords() (err error) {
	if w.Record, err = w.State.Lab(); errors.Is(err, state.ErrDamaged) {
		w.Emit.Warn("%v; looking for the lab's machines without it", err)
	} else if err != nil {
		return err
	}
	if w.Record.ID != "" && w.State.IsCopyOf(w.Record.Path, w.Record.ID) {
		return w.forgetOriginal(w.Record.Path)
	}
	if other := filepath.Join(w.File.Dir, w.Record.File); w.Record.File != "" && other != w.File.File {
		if _, err := os.Stat(other); err == nil {
			return usage.Errorf("this folder's machines are those of %s, and a folder holds one lab: use `--file %[1]s`, or move %s to a folder of its own", w.Record.File, filepath.Base(w.File.File))
		}
	}
	return w.readMachines()
}

func (w *Workspace) readMachines() error {
	w.Machines = map[string]plan.Machine{}
	records, damaged, err := w.State.Machines()
	for name, record := range records {
		w.Machines[name] = plan.Machine{Name: name, Record: record, State: model.NotCreated}
	}
	for name, why := range damaged {
		w.Machines[name] = plan.Machine{Name: name, Lost: why, State: model.NotCreated}
	}
	return err
}

// forgetOriginal makes a copied folder a lab of its own.
func (w *Workspace) forgetOriginal(original string) error {
	w.Emit.Notice("this folder is a copy of %s, whose machines stay with it", original)
	w.Record, w.Machines = state.Lab{}, map[string]plan.Machine{}
	if !w.mode.writes() {
		return nil
	}
	return errors.Join(w.State.ForgetPendingHooks(), w.State.Forget())
}

func (w *Workspace) connect(ctx context.Context) error {
	purpose := engine.ToListMachines
	if w.mode == Create || w.mode == Examine || w.Record.ID != "" {
		purpose = engine.ToRunMachines
	}
	request, err := w.Request(purpose)
	if err != nil {
		return err
	}
	w.Runtime, request.File, request.Recorded = request.Runtime, w.File.Engines, w.Record.Site
	if w.Engine, err = w.Engines.Open(ctx, request); err != nil {
		return err
	}
	if info := w.Engine.Info(); info.Idle && len(w.Machines) > 0 {
		return fmt.Errorf("%s has machines but does not say where, and no %s on this host has them: name theirs with --uri, or delete that folder", w.State.Path(), info.Name)
	}
	return nil
}

// RecordSaved keeps the copy of a machine's record up to date.
func (w *Workspace) RecordSaved(record state.Machine) {
	m := w.Machine(record.Name)
	m.Record = record
	w.machinesLock.Lock()
	defer w.machinesLock.Unlock()
	w.Machines[m.Name] = m
}

// askEngine finds out anew which machines the engine has, and in which state.
func (w *Workspace) askEngine(ctx context.Context) error {
	for name, m := range w.Machines {
		m.Found, m.State = engine.Machine{}, model.NotCreated
		w.Machines[name] = m
	}
	return w.findMachines(ctx)
}

// findMachines asks the engine which of the lab's machines exist. A lab without records is
// recognised by its folder.
func (w *Workspace) findMachines(ctx context.Context) error {
	here := w.Label()
	ours := func(l engine.Label) bool {
		return l.ID == here.ID || (here.ID == "" && l.Path == here.Path && l.Client == here.Client && l.Instance == here.Instance)
	}
	all, err := w.Engine.Machines(ctx, ours)
	if err != nil {
		return err
	}
	for _, found := range all {
		if w.Record.ID == "" {
			w.adopt(found.Label)
		}
		if found.Label.ID != w.Record.ID {
			continue
		}
		// The original may have moved on since this copy of its records was made.
		if found.Label.Path != here.Path && w.State.IsCopyOf(found.Label.Path, found.Label.ID) {
			return w.forgetOriginal(found.Label.Path)
		}
		m := w.Machines[found.Name]
		if m.Record.UUID != found.ID && m.Lost == nil {
			m.Record, m.Lost = state.Machine{}, plan.ErrKeysGone
		}
		m.Name, m.Found, m.State = found.Name, found, found.State
		w.Machines[found.Name] = m
	}
	if w.Record.ID != "" || !w.mode.writes() {
		return nil
	}
	// A run that was cut off early may have left only networks.
	labels, err := w.Engine.NetworkLabels(ctx)
	for _, label := range labels {
		if !ours(label) {
			continue
		}
		// Where a lab has machines, their labels say which folder it is in.
		if moved, err := w.Engine.Machines(ctx, func(l engine.Label) bool { return l.ID == label.ID }); err == nil && len(moved) == 0 {
			w.adopt(label)
		}
	}
	return err
}

func (w *Workspace) adopt(label engine.Label) {
	w.adopted = true
	w.Record = state.Lab{ID: label.ID, Slug: label.Slug, Site: state.Site{Pool: label.Storage}}
}

// Keyless reports whether the lab was found by its folder, and has the keys of none of its machines.
func (w *Workspace) Keyless() bool {
	return w.adopted && len(w.Machines) > 0 && !slices.ContainsFunc(w.InOrder(), plan.Machine.Made)
}
