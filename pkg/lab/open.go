package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"mctl/pkg/ansible"
	"mctl/pkg/fabric"
	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// An access is what an operation may do.
type access int

const (
	read     access = iota // takes no lock, and changes nothing
	change                 // takes the lock
	takeAway               // takes it only to stop or remove, which little may stand in the way of
	create                 // and may bring the lab into being
)

// open finds out what exists of the lab.
func (l *Lab) open(ctx context.Context, a access) (err error) {
	named, err := l.namedAddress()
	if err != nil {
		return usage(err)
	}
	if err := l.checkOwner(a); err != nil {
		return err
	}
	if a != read {
		var queue func(string)
		if l.Wait {
			queue = func(holder string) { l.notice("waiting for %s to finish", holder) }
		}
		if l.unlock, err = l.dir.Lock(ctx, l.Command, queue); err != nil {
			return err
		}
	}
	if l.runtime, err = state.OpenRuntime(l.Getenv); err != nil {
		return err
	}
	if a != read {
		ansible.Sweep(string(l.runtime)) // there may never be another play to do it
	}
	l.place = placeOf(l.file.Dir)
	if err := l.readState(a); err != nil {
		return err
	}
	if err := l.connect(ctx, named, a); err != nil {
		return err
	}
	if l.hv == nil {
		if len(l.machines) > 0 {
			return fmt.Errorf("%s has machines but does not say where, and no libvirt on this host has them: name theirs with --uri, or delete that folder", l.dir.Path())
		}
		return nil
	}
	if err := l.findDomains(ctx, a); err != nil {
		return err
	}
	if l.record.ID == "" && a == create {
		l.record = state.Lab{ID: newID(), Slug: slug(l.file.Name), Backend: state.Backend{Pool: l.file.Libvirt.Pool}}
	}
	l.record.Backend.URI, l.record.Backend.Session = l.hv.Address().String(), l.hv.Session()
	l.fabric = fabric.New(l.hv, l.owner(), l.runtime)
	// Machines found only by their folder may be those of a lab that was moved
	// away from here, which must not come to look like a copy of this one.
	if len(l.machines) == 0 || l.keyless() {
		return nil
	}
	if a == read {
		l.warnIfMoved()
		return l.upgradeStepKeys(false)
	}
	if err := l.settleIn(ctx); err != nil {
		return err
	}
	if err := l.undoSave(ctx, a); err != nil || a == takeAway {
		return err
	}
	if err := l.finishRestore(ctx); err != nil {
		return err
	}
	return l.upgradeStepKeys(true)
}

// checkOwner lets another user, who can only be root, do no more than look. Even that would
// start a rootless daemon in the owner's folders.
func (l *Lab) checkOwner(a access) error {
	err := l.dir.CheckOwner()
	if err == nil {
		return nil
	}
	if record, unreadable := l.dir.Lab(); a == read && unreadable == nil && record.Backend.Session == (state.Session{}) {
		return nil
	}
	return usage(err)
}

func (l *Lab) undoSave(ctx context.Context, a access) (err error) {
	if l.record.Saving.ID == "" {
		return nil
	}
	l.notice("undoing a snapshot that was cut off while it was saved")
	if err = l.endSave(ctx, false); err != nil && a == takeAway && ctx.Err() == nil {
		l.warn("%v", err)
		return nil
	}
	return err
}

// keyless reports whether the lab was found by its folder, and has the keys of
// none of its machines.
func (l *Lab) keyless() bool {
	return l.adopted && len(l.machines) > 0 && !slices.ContainsFunc(l.inOrder(), machine.made)
}

func newID() string {
	id := make([]byte, 6)
	_, _ = rand.Read(id) // it does not fail
	return fmt.Sprintf("%x", id)
}

// reread finds out anew what exists of the machines, after they were changed.
func (l *Lab) reread(ctx context.Context) error {
	if err := l.readMachines(); err != nil {
		return err
	}
	return l.findDomains(ctx, change)
}

// namedAddress returns the libvirt that this command or the lab's file names.
func (l *Lab) namedAddress() (hypervisor.Address, error) {
	if uri := cmp.Or(l.URI, l.Getenv("MCTL_URI"), l.file.Libvirt.URI); uri != "" {
		return hypervisor.ParseURI(uri)
	}
	return hypervisor.Address{}, nil
}

func (l *Lab) readState(a access) (err error) {
	if l.record, err = l.dir.Lab(); errors.Is(err, state.ErrDamaged) {
		l.warn("%v; looking for the lab in libvirt", err)
	} else if err != nil {
		return err
	}
	if l.record.ID != "" && l.dir.IsCopyOf(l.record.Path, l.record.ID) {
		return l.disown(l.record.Path, a)
	}
	if other := filepath.Join(l.file.Dir, l.record.File); l.record.File != "" && other != l.file.File {
		if _, err := os.Stat(other); err == nil {
			return usage(fmt.Errorf("this folder's machines are those of %s, and a folder holds one lab: use `--file %[1]s`, or move %s to a folder of its own", l.record.File, filepath.Base(l.file.File)))
		}
	}
	return l.readMachines()
}

func (l *Lab) readMachines() error {
	l.machines = map[string]machine{}
	records, damaged, err := l.dir.Machines()
	for name, record := range records {
		l.machines[name] = machine{name: name, record: record, state: hypervisor.NotCreated}
	}
	for name, why := range damaged {
		l.machines[name] = machine{name: name, lost: why, state: hypervisor.NotCreated}
	}
	return err
}

// disown makes a copied folder a lab of its own.
func (l *Lab) disown(original string, a access) error {
	l.notice("this folder is a copy of %s, whose machines stay with it", original)
	l.record, l.machines = state.Lab{}, map[string]machine{}
	if a == read {
		return nil
	}
	return errors.Join(l.dir.ForgetOwed(), l.dir.Forget())
}

// connect opens the backend that the lab was created on, or else the named one.
func (l *Lab) connect(ctx context.Context, address hypervisor.Address, a access) (err error) {
	if uri := l.record.Backend.URI; uri != "" {
		home, err := hypervisor.ParseURI(uri)
		if err != nil {
			return err
		}
		if address != (hypervisor.Address{}) && address != home {
			return usage(fmt.Errorf("this lab's machines are on %s, not %s: go on with `--uri %[1]s`, or destroy them there first", home, address))
		}
		address = home
	} else if uri := l.Getenv("LIBVIRT_DEFAULT_URI"); uri != "" && address == (hypervisor.Address{}) {
		if address, err = hypervisor.ParseURI(uri); err != nil {
			return usage(fmt.Errorf("LIBVIRT_DEFAULT_URI: %w", err))
		}
	}
	l.hv, err = hypervisor.Open(ctx, hypervisor.Options{
		Address: address, Session: l.record.Backend.Session, Looking: a != create && l.record.ID == "",
		Runtime: l.runtime, Getenv: l.Getenv, Emit: l.Emit,
	})
	if errors.Is(err, hypervisor.ErrNothingThere) {
		return nil
	}
	return err
}

// findDomains asks libvirt which of the lab's machines exist. A lab without
// state is recognised by its folder.
func (l *Lab) findDomains(ctx context.Context, a access) error {
	here := l.owner()
	ours := func(o hypervisor.Owner) bool {
		return o.ID == here.ID || (here.ID == "" && o.Path == here.Path && o.Client == here.Client)
	}
	domains, err := l.hv.Domains(ctx, ours)
	if err != nil {
		return err
	}
	for _, d := range domains {
		if l.record.ID == "" {
			l.adopt(d.Owner)
		}
		if d.Owner.ID != l.record.ID {
			continue
		}
		// The original may have moved on since this copy of its state was made.
		if d.Owner.Path != here.Path && l.dir.IsCopyOf(d.Owner.Path, d.Owner.ID) {
			return l.disown(d.Owner.Path, a)
		}
		m := l.machines[d.Machine]
		if m.record.UUID != d.UUID && m.lost == nil {
			m.record, m.lost = state.Machine{}, fmt.Errorf("its keys are gone from %s", state.Folder)
		}
		m.name, m.domain, m.state = d.Machine, d, d.State
		l.machines[d.Machine] = m
	}
	if l.record.ID != "" || a == read {
		return nil
	}
	// A run that was cut off early may have left only networks.
	networks, err := l.hv.Networks(ctx)
	for _, n := range networks {
		if !ours(n.Owner) || n.Owner.ID == "" {
			continue
		}
		// Where a lab has domains, they have the say on its folder.
		if moved, err := l.hv.Domains(ctx, func(o hypervisor.Owner) bool { return o.ID == n.Owner.ID }); err == nil && len(moved) == 0 {
			l.adopt(n.Owner)
		}
	}
	return err
}

func (l *Lab) adopt(o hypervisor.Owner) {
	l.adopted = true
	l.record = state.Lab{ID: o.ID, Slug: o.Slug, Backend: state.Backend{Pool: o.Pool}}
}

// settleIn records where a lab is now, should it have been moved or renamed.
func (l *Lab) settleIn(ctx context.Context) error {
	stale := slices.DeleteFunc(l.inOrder(), func(m machine) bool { return m.domain.UUID == "" || m.domain.Owner == l.owner() })
	if len(stale) > 0 || l.record.Path != l.file.Dir {
		if err := l.hv.RelabelNetworks(ctx, l.owner()); err != nil {
			return err
		}
	}
	for _, m := range stale {
		if err := l.hv.Relabel(ctx, m.domain, l.owner()); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return l.saveRecord()
}

// warnIfMoved is for a command that only reads, and so does not record the lab's new folder.
// Looking at a backup must not take the machines from an original that is merely out of sight.
func (l *Lab) warnIfMoved() {
	for _, m := range l.machines {
		if was := m.domain.Owner.Path; m.domain.UUID != "" && was != l.place.Path {
			l.warn("this lab was made in %s: until `mctl up` or `mctl halt` has recorded its new folder, `mctl prune` may take it for abandoned", was)
			return
		}
	}
}

func (l *Lab) saveRecord() error {
	l.record.Path, l.record.File = l.file.Dir, filepath.Base(l.file.File)
	return l.dir.SaveLab(l.record)
}

func (l *Lab) owner() hypervisor.Owner {
	owner := l.place
	owner.ID, owner.Slug, owner.Pool = l.record.ID, l.record.Slug, l.record.Backend.Pool
	return owner
}

// slug returns as much of a lab's name as fits into the names of libvirt objects.
func slug(name string) string {
	letters := strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Mn, r): // an accent
			return -1
		case r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)):
			return unicode.ToLower(r)
		}
		return ' '
	}, norm.NFD.String(name))
	joined := strings.Join(strings.Fields(letters), "-")
	return cmp.Or(strings.TrimSuffix(joined[:min(len(joined), 20)], "-"), "lab")
}
