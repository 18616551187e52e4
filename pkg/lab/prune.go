package lab

import (
	"context"
	"path/filepath"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/image"
	"mctl/pkg/prune"
)

// PruneOptions are the choices of a prune.
type PruneOptions struct {
	// Folders, if there are any, limit it to the labs that were there.
	Folders []string
	// Discard removes an expired lab although its shared files cannot be brought to the host.
	Discard bool
	// Agree is shown the orphans before any is removed.
	Agree func([]prune.Orphan) (bool, error)
}

// Prune removes the labs that nobody will come back to, and returns all that it has considered.
func Prune(ctx context.Context, o Options, p PruneOptions) ([]prune.Orphan, error) {
	list, err := o.labList()
	if err != nil {
		return nil, err
	}
	engines, err := OpenAll(ctx, o, engine.ToListMachines)
	if err != nil {
		return nil, err
	}
	defer engine.CloseAll(engines)
	pruner := prune.Pruner{Engines: engines, List: list, Home: o.Getenv("HOME"), Emit: o.Emit}
	pruner.Destroy = func(ctx context.Context, lab prune.Expired) error { return destroyExpired(ctx, o, lab, p.Discard) }
	for _, folder := range p.Folders {
		pruner.Folders = append(pruner.Folders, o.Abs(folder))
	}
	return pruner.Run(ctx, p.Agree)
}

func destroyExpired(ctx context.Context, o Options, lab prune.Expired, discard bool) error {
	emit := o.Emit
	o = o.WithInstance(lab.Instance)
	o.Dir, o.Machinefile, o.URI = lab.Folder, filepath.Join(lab.Folder, lab.Record.File), lab.Record.Site.URI
	o.Emit = func(e event.Event) { // prune has a report of its own
		if e.Kind == event.Notice || e.Kind == event.Warning || e.Kind == event.Detail {
			emit(e)
		}
	}
	f, err := Salvage(o)
	if err != nil {
		return err
	}
	return Destroy(ctx, f, DestroyOptions{Confirm: func([]string) error { return lab.Check() }, NoHooks: true, Discard: discard, NoSync: lab.KilledTest})
}

func (o Options) labList() (prune.List, error) {
	home, err := image.Home(o.Getenv)
	return prune.ListIn(home), err
}

// notePlace tells prune where the lab is. Without the note, prune has the label and its search.
func (l *Lab) notePlace() error {
	list, err := l.labList()
	if err != nil || l.State.CheckOwner() != nil { // root is only looking at a user's lab
		return err
	}
	return list.Record(l.Label())
}

// forgetPlace takes a lab whose records are gone out of prune's list.
func (l *Lab) forgetPlace() {
	if record, err := l.State.Lab(); err != nil || record.ID != "" || l.Record.ID == "" {
		return
	}
	if list, err := l.labList(); err == nil {
		list.Forget(l.Record.ID, l.where.Path)
	}
}

// reclaim keeps prune from an expired lab that is brought up again.
func (l *Lab) reclaim() error {
	why, err := prune.Reclaim(l.State, &l.Record)
	if why != "" {
		l.Emit.Notice("this lab is in use again, so `mctl prune` no longer removes it because %s", why)
	}
	return err
}
