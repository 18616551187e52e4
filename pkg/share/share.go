// Package share keeps the shared folders of the host and its guests the same, and loses no version of a file.
package share

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/copy"
	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
)

// A Member is a guest's copy of a shared folder.
type Member struct {
	Machine, User string
	// Life is the machine's UUID. Restored says that the machine came from a checkpoint.
	Life     string
	Restored bool
	Folder   machinefile.Sync
	// Folders are all the machine's synced folders. One that lies inside Folder is no part of it.
	Folders []machinefile.Sync
	// Run runs a command in the guest.
	Run func(context.Context, ssh.Command) error

	ledgers string // the guest's folder for them, if not the usual one
}

// An Exchange brings the copies of shared folders into line. What the guests have changed goes to the
// host, and then the host's copy goes to the guests. Each side's changes are told from a ledger, and never
// from the files' times. It can be cut off anywhere: the next one finds the same versions, and goes on.
// Only one at a time may work on a folder of the host.
type Exchange struct {
	Members   []Member
	Protected *Protected
	Authors   *Authors
	// Replaced is the folder that keeps the host's files which guests replace or remove, if any.
	Replaced string
	// Parting says that the guests are about to lose their copies. They are sent nothing, and a
	// version that is in conflict is saved on the host under another name.
	Parting bool
	Emit    event.Sink
}

// Run returns how many entries it has changed on all sides. A guest that fails, or a file that is in
// conflict, keeps no other from being brought up to date.
func (x Exchange) Run(ctx context.Context) (changed int, err error) {
	var sources []string
	members := map[string][]Member{}
	for _, m := range x.Members {
		if err := copy.CheckFolder(m.Folder.From); err != nil {
			return 0, err
		}
		from, _ := filepath.EvalSymlinks(m.Folder.From)
		if members[from] == nil {
			sources = append(sources, from)
		}
		members[from] = append(members[from], m)
	}
	failures := make([]error, len(sources))
	var again []int
	exchange := func(i int) (taken bool) {
		const tries = 4
		for try := 1; try == 1 || try <= tries && errors.Is(failures[i], errBusy); try++ {
			r := round{Exchange: x, from: sources[i], conflicts: map[string][]string{}}
			failures[i] = r.run(ctx, members[sources[i]])
			changed, taken = changed+r.taken+r.sent, taken || r.taken > 0
		}
		return taken
	}
	for i, from := range sources {
		if !exchange(i) || x.Parting {
			continue
		}
		// What has arrived in one folder may have arrived in an earlier one too.
		for j, earlier := range sources[:i] {
			if (isWithin(from, earlier) || isWithin(earlier, from)) && !slices.Contains(again, j) {
				again = append(again, j)
			}
		}
	}
	for _, i := range again {
		exchange(i)
	}
	return changed, errors.Join(failures...)
}

func isWithin(folder, name string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
}

// A round is one try at the exchange of one folder of the host.
type round struct {
	Exchange
	from   string
	host   hostFolder
	copies []*guestCopy
	// conflicts has, by name, the sides whose versions differ.
	conflicts   map[string][]string
	taken, sent int
}

func (r *round) path(name string) string { return filepath.Join(r.from, name) }

func (r *round) run(ctx context.Context, members []Member) (err error) {
	if r.host.root, err = os.OpenRoot(r.from); err != nil {
		return err
	}
	defer r.host.root.Close()
	defer func() { _ = r.host.root.RemoveAll(incoming) }() // or else the next round does
	for _, m := range members {
		r.copies = append(r.copies, &guestCopy{Member: m, excludes: copy.ParseExcludes(m.Folder.Exclude)})
	}
	failures := r.onEach(func(c *guestCopy) error { return c.list(ctx) })
	if len(r.copies) == 0 {
		return failures
	}
	if err := r.host.scan(ctx, r.copies); err != nil {
		return errors.Join(failures, err)
	}
	r.warnOfUnreadable()
	failures = errors.Join(failures, r.onEach(func(c *guestCopy) error {
		c.findShared(r.host.entries)
		r.revive(c)
		return c.fetch(ctx, r.host.root, func(name string) bool { return r.Protected.covers(r.path(name), kindFile) })
	}))
	err = errors.Join(r.takeChanges(), r.Authors.save())
	if r.Parting && !errors.Is(err, errBusy) {
		return errors.Join(failures, err, r.saveConflicts())
	} else if err != nil {
		return errors.Join(failures, err)
	}
	updates := map[*guestCopy]update{}
	for _, c := range r.copies {
		c.findShared(r.host.entries) // now with what the other guests have brought
		updates[c] = r.plan(c)
		r.sent += len(updates[c].remove) + len(updates[c].send)
	}
	return errors.Join(failures, r.onEach(func(c *guestCopy) error {
		if err := c.apply(ctx, &r.host, updates[c]); err != nil {
			return err
		}
		return c.record(ctx)
	}), r.conflictError())
}

// onEach does work on the copies side by side, and drops those on which it fails.
func (r *round) onEach(work func(*guestCopy) error) (failures error) {
	var group errgroup.Group
	group.SetLimit(64)
	for _, c := range r.copies {
		group.Go(func() error {
			c.err = work(c)
			return nil
		})
	}
	_ = group.Wait()
	r.copies = slices.DeleteFunc(r.copies, func(c *guestCopy) bool {
		if c.err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: sharing %s: %w", c.Machine, c.Folder.To, c.err))
		}
		return c.err != nil
	})
	return failures
}

// warnOfUnreadable does so when a guest first gets the folder.
func (r *round) warnOfUnreadable() {
	var names []string
	for name, e := range r.host.entries {
		if e.err != nil && !errors.Is(e.err, fs.ErrNotExist) {
			names = append(names, name)
		}
	}
	if len(names) > 0 && slices.ContainsFunc(r.copies, func(c *guestCopy) bool { return c.ledger.life == "" }) {
		r.Emit.Warn("not shared from %s, because you cannot read it: %s", r.from, someOf(names))
	}
}

// revive makes what the cached steps wrote count as new in a guest that has just been restored. This
// host's folder never had those files, so it has not removed them.
func (r *round) revive(c *guestCopy) {
	if !c.Restored || c.ledger.life == c.Life {
		return
	}
	for name, e := range c.ledger.entries {
		if r.host.entries[name].absent() && !r.Protected.covers(r.path(name), e.agreed.kind) {
			delete(c.ledger.entries, name)
		}
	}
}

// plan fills in a copy's next ledger for what stays, and returns what is to change.
func (r *round) plan(c *guestCopy) (u update) {
	// held has the names that stay as they are although the host differs, and all that is in them.
	held, going := map[string]bool{}, map[string]bool{}
	hold := func(name string) {
		held[name] = true
		e, was := c.entries[name], c.ledger.entries[name]
		next := ledgerEntry{agreed: was.agreed, refused: e.refused}
		if e.refused || e.version == was.agreed {
			next.guestStamp = e.stamp
		}
		if !next.agreed.absent() || next.guestStamp != "" {
			c.next.entries[name] = next
		}
	}
	var differing []string
	for _, name := range c.names {
		ours, theirs, agreed := r.host.entries[name], c.entries[name], c.ledger.entries[name].agreed
		switch {
		case held[path.Dir(name)], theirs.unread, r.conflicts[name] != nil && theirs.version != ours.version:
			hold(name)
		case theirs.refused && ours.version == agreed, c.ledger.life == c.Life && theirs.version != ours.version && r.isOthers(name):
			hold(name)
		case theirs.version != ours.version:
			differing = append(differing, name)
			going[name] = true
		case !ours.absent():
			c.next.entries[name] = ledgerEntry{agreed: ours.version, guestStamp: theirs.stamp, hostStamp: ours.lastingStamp()}
		}
	}
	// A folder stays while it has something that does.
	for name := range c.entries {
		for folder := path.Dir(name); !going[name] && going[folder]; folder = path.Dir(folder) {
			hold(folder)
		}
	}
	for _, name := range differing {
		ours, theirs := r.host.entries[name], c.entries[name]
		if held[name] {
			continue
		}
		if !theirs.absent() && (ours.absent() || ours.kind == kindFolder || theirs.kind == kindFolder) {
			u.remove = append(u.remove, name)
		}
		if !ours.absent() {
			u.send = append(u.send, name)
		}
	}
	return u
}

// isOthers reports whether the host's version is one that the guests of another instance wrote.
func (r *round) isOthers(name string) bool {
	return r.Authors.isOthers(r.path(name), r.host.entries[name].version)
}

// someOf lists the first few of some names.
func someOf(names []string) string {
	const most = 5
	slices.Sort(names)
	names = slices.Compact(names)
	var quoted []string
	for _, name := range names[:min(most, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
