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
	"time"

	"mctl/pkg/barrier"
	"mctl/pkg/cache"
	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/inputs"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/prune"
	"mctl/pkg/share"
	"mctl/pkg/state"
	"mctl/pkg/step/ansible"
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

// A Lab is an open lab: a folder with what exists of its machines. It serves one operation. The goroutines of its
// machines may save their records and call its methods that only read.
type Lab struct {
	Folder
	Runtime state.Runtime
	Engine  engine.Engine
	// Record has no ID while the lab does not exist, unless it is about to.
	Record state.Lab
	// Machines has those of which anything exists, with the one copy of their records.
	Machines map[string]plan.Machine
	// machinesLock guards that map while machines are worked on side by side.
	machinesLock sync.RWMutex

	// cached is what the exchange of shared folders and the cache tell each other, during an up.
	cached share.Cache
	// locations are the cache's, during an up. exported has the images of a lab that comes from an export.
	locations cache.Locations
	exported  Images

	mode  Mode
	where engine.Label // the part of the label that says where the folder is
	// adopted says that the lab has lost its records, and was found by its folder.
	adopted bool
	unlock  func()

	// These are of the operation that it serves.
	started, lapped time.Time
	timings         []event.Timing
	stepsDone       int // how many have run or were restored
	folder          *state.Run
	roster          barrier.Roster // once the machines have booted, or were checked
	inputs          *inputs.Reader // once it is needed
	cacheLog        []string       // what the cache has said, and the run's log does not have yet
}

// Open finds out what exists of a folder's lab. Unless that is only to read, it then deals with a snapshot or a
// checkpoint that was cut off while it was saved or restored. The caller closes the result.
func Open(ctx context.Context, f Folder, mode Mode) (*Lab, error) {
	if err := cmp.Or(f.checkURI(), f.checkOwner(mode)); err != nil {
		return nil, err
	}
	now := time.Now()
	l := &Lab{Folder: f, mode: mode, where: prune.PlaceOf(f.File.Dir), unlock: func() {}, started: now, lapped: now, folder: f.State.NewRun(now)}
	l.State = f.State.HeldBy(l)
	err := l.find(ctx)
	if err == nil && mode.writes() {
		ansible.Sweep(string(l.Runtime)) // there may never be another play to do it
		_ = os.RemoveAll(l.State.Scratch())
		l.reviveNetworks(ctx)
		err = cmp.Or(l.rememberSecrets(), l.recoverFromCutOff(ctx, mode))
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// openToLogIn opens a lab to read, for the commands that need the machines' keys.
func openToLogIn(ctx context.Context, f Folder) (*Lab, error) {
	f.State.RepairModes()
	return Open(ctx, f, Read)
}

// find takes the lock, and reads the records and what the engine has.
func (l *Lab) find(ctx context.Context) error {
	if err := l.lock(ctx); err != nil {
		return err
	}
	if err := l.readRecords(); err != nil {
		return err
	}
	if err := l.connect(ctx); err != nil {
		return err
	}
	if err := l.findMachines(ctx); err != nil {
		return err
	}
	if l.Record.ID == "" && l.mode == Create {
		l.Record = state.Lab{ID: NewID(), Slug: slug(l.File.Name), Site: state.Site{Pool: l.File.Pool()}}
	}
	if l.mode == Create {
		if err := l.reclaim(); err != nil {
			return err
		}
	}
	info := l.Engine.Info()
	l.Record.Site.URI, l.Record.Site.Home, l.Record.Site.Private = info.URI, info.Home, info.Private
	// Machines found only by their folder may be those of a lab that was moved
	// away from here, which must not come to look like a copy of this one.
	if len(l.Machines) == 0 || l.Keyless() {
		return nil
	}
	if err := l.UpdateLabel(ctx); err != nil {
		return err
	}
	return l.upgradeStepKeys()
}

// Close lets go of the engine and the lock.
func (l *Lab) Close() {
	l.locations.From.Close()
	l.locations.To.Close()
	if l.Engine != nil {
		l.Engine.Close()
	}
	if l.mode.writes() {
		l.forgetPlace()
	}
	l.unlock()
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

func (l *Lab) lock(ctx context.Context) error {
	if !l.mode.writes() {
		return nil
	}
	var queue func(string)
	if l.Wait {
		queue = func(holder string) { l.Emit.Notice("waiting for %s to finish", holder) }
	}
	unlock, err := l.State.Lock(ctx, l.Command, queue)
	if err == nil {
		l.unlock = unlock
	}
	return err
}

func (l *Lab) readRecords() (err error) {
	if l.Record, err = l.State.Lab(); errors.Is(err, state.ErrDamaged) {
		l.Emit.Warn("%v; looking for the lab's machines without it", err)
	} else if err != nil {
		return err
	}
	if l.Record.ID != "" && l.State.IsCopyOf(l.Record.Path, l.Record.ID) {
		return l.forgetOriginal(l.Record.Path)
	}
	if other := filepath.Join(l.File.Dir, l.Record.File); l.Record.File != "" && other != l.File.File {
		if _, err := os.Stat(other); err == nil {
			return usage.Errorf("this folder's machines are those of %s, and a folder holds one lab: use `--file %[1]s`, or move %s to a folder of its own", l.Record.File, filepath.Base(l.File.File))
		}
	}
	return l.readMachines()
}

func (l *Lab) readMachines() error {
	l.Machines = map[string]plan.Machine{}
	records, damaged, err := l.State.Machines()
	for name, record := range records {
		l.Machines[name] = plan.Machine{Name: name, Record: record, State: model.NotCreated}
	}
	for name, why := range damaged {
		l.Machines[name] = plan.Machine{Name: name, Lost: why, State: model.NotCreated}
	}
	return err
}

// forgetOriginal makes a copied folder a lab of its own.
func (l *Lab) forgetOriginal(original string) error {
	l.Emit.Notice("this folder is a copy of %s, whose machines stay with it", original)
	l.Record, l.Machines = state.Lab{}, map[string]plan.Machine{}
	if !l.mode.writes() {
		return nil
	}
	return errors.Join(l.State.ForgetPendingHooks(), l.State.Forget())
}

func (l *Lab) connect(ctx context.Context) error {
	purpose := engine.ToListMachines
	if l.mode == Create || l.mode == Examine || l.Record.ID != "" {
		purpose = engine.ToRunMachines
	}
	request, err := l.Request(purpose)
	if err != nil {
		return err
	}
	l.Runtime, request.File, request.Recorded = request.Runtime, l.File.Engines, l.Record.Site
	if l.Engine, err = l.Engines.Open(ctx, request); err != nil {
		return err
	}
	if info := l.Engine.Info(); info.Idle && len(l.Machines) > 0 {
		return fmt.Errorf("%s has machines but does not say where, and no %s on this host has them: name theirs with --uri, or delete that folder", l.State.Path(), info.Name)
	}
	return nil
}

// RecordSaved keeps the copy of a machine's record up to date.
func (l *Lab) RecordSaved(record state.Machine) {
	m := l.Machine(record.Name)
	m.Record = record
	l.machinesLock.Lock()
	defer l.machinesLock.Unlock()
	l.Machines[m.Name] = m
}

// askEngine finds out anew which machines the engine has, and in which state.
func (l *Lab) askEngine(ctx context.Context) error {
	for name, m := range l.Machines {
		m.Found, m.State = engine.Machine{}, model.NotCreated
		l.Machines[name] = m
	}
	return l.findMachines(ctx)
}

// findMachines asks the engine which of the lab's machines exist. A lab without records is
// recognised by its folder.
func (l *Lab) findMachines(ctx context.Context) error {
	here := l.Label()
	ours := func(other engine.Label) bool {
		return other.ID == here.ID || (here.ID == "" && other.Path == here.Path && other.Client == here.Client && other.Instance == here.Instance)
	}
	all, err := l.Engine.Machines(ctx, ours)
	if err != nil {
		return err
	}
	for _, found := range all {
		if l.Record.ID == "" {
			l.adopt(found.Label)
		}
		if found.Label.ID != l.Record.ID {
			continue
		}
		// The original may have moved on since this copy of its records was made.
		if found.Label.Path != here.Path && l.State.IsCopyOf(found.Label.Path, found.Label.ID) {
			return l.forgetOriginal(found.Label.Path)
		}
		m := l.Machines[found.Name]
		if m.Record.UUID != found.ID && m.Lost == nil {
			m.Record, m.Lost = state.Machine{}, plan.ErrKeysGone
		}
		m.Name, m.Found, m.State = found.Name, found, found.State
		l.Machines[found.Name] = m
	}
	if l.Record.ID != "" || !l.mode.writes() {
		return nil
	}
	// A run that was cut off early may have left only networks.
	labels, err := l.Engine.NetworkLabels(ctx)
	for _, label := range labels {
		if !ours(label) {
			continue
		}
		// Where a lab has machines, their labels say which folder it is in.
		if moved, err := l.Engine.Machines(ctx, func(other engine.Label) bool { return other.ID == label.ID }); err == nil && len(moved) == 0 {
			l.adopt(label)
		}
	}
	return err
}

func (l *Lab) adopt(label engine.Label) {
	l.adopted = true
	l.Record = state.Lab{ID: label.ID, Slug: label.Slug, Site: state.Site{Pool: label.Storage}}
}

// Keyless reports whether the lab was found by its folder, and has the keys of none of its machines.
func (l *Lab) Keyless() bool {
	return l.adopted && len(l.Machines) > 0 && !slices.ContainsFunc(l.InOrder(), plan.Machine.Made)
}
