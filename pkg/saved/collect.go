package saved

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/model"
)

// A Pruned is a checkpoint that a prune has removed, or had to keep. Its JSON form is a contract.
type Pruned struct {
	ID   string `json:"id"`
	Lab  string `json:"lab"`
	Step string `json:"step"`
	Size int64  `json:"size"`
	// Reason says why it was to go.
	Reason string `json:"reason"`
	// UsedBy names what keeps it, if anything does.
	UsedBy []string `json:"used_by,omitempty"`
}

// IsOn reports whether the checkpoint was saved on an engine.
func (c Lab) IsOn(e engine.Info) bool {
	return c.Site.URI == e.URI && c.Site.Home == e.Home
}

// on returns the saved labs that are the collector's to remove from an engine.
func (s Store) on(e engine.Engine) ([]Lab, error) {
	all, err := s.all()
	return slices.DeleteFunc(all, func(lab Lab) bool { return lab.Format > format || (lab.Damage == nil && !lab.IsOn(e.Info())) }), err
}

const (
	wasDropped = "it was removed, replaced or found damaged"
	testIsOver = "it served only the scenarios of one test"
)

// whyRemove says why one of an engine's saved labs is to go, or nothing.
func (s Store) whyRemove(lab Lab, among []Lab, all bool) string {
	var total int64
	for _, other := range among {
		if !other.IsTemplate() && !other.Temporary {
			total += other.Size
		}
	}
	switch {
	case lab.Temporary:
		return testIsOver
	case !lab.Usable() && lab.Damage == nil && lab.Digests[lab.ID] != "":
		return wasDropped
	case !lab.Usable():
		return "it is incomplete or damaged"
	case lab.IsTemplate():
		return "" // it goes with its image
	case time.Now().After(lab.Expires):
		return "it has expired"
	case all:
		return "all were asked for"
	case total > int64(s.Limit):
		return "the cache is larger than " + s.Limit.String()
	}
	return ""
}

// Tidy is Collect for a run that does not depend on it, and tells what went. It leaves the engine
// alone while the store has nothing that is to go.
func (s Store) Tidy(ctx context.Context, e engine.Engine, emit event.Sink) {
	labs, _ := s.on(e) // Collect reports the error
	// An empty store may have been deleted, and have left something with the engine.
	if len(labs) > 0 && !slices.ContainsFunc(labs, func(lab Lab) bool { return s.whyRemove(lab, labs, false) != "" && !s.beingSaved(lab) }) {
		return
	}
	pruned, err := s.Collect(ctx, e, false)
	if err != nil && ctx.Err() == nil {
		emit.Warn("pruning the cache: %v", err)
	}
	for _, p := range pruned {
		if len(p.UsedBy) == 0 && p.Reason != testIsOver {
			emit.Notice("removed checkpoint %s (%s): %s", p.ID, model.Size(p.Size), p.Reason)
		}
	}
}

// Collect removes an engine's checkpoints that are incomplete or have expired, and then the least
// recently used until the rest fit the limit, or with all every one. It keeps those that are in use.
// Of the templates it removes only the incomplete, and reports none.
func (s Store) Collect(ctx context.Context, e engine.Engine, all bool) (removed []Pruned, err error) {
	storeLock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer storeLock.Close()
	labs, err := s.on(e)
	if err != nil {
		return nil, err
	}
	// With the lock on a checkpoint, no lab comes to rest on it after the engine has been asked.
	holders := map[string][]string{}
	for i, lab := range labs {
		lock := lockOn(s.path(lab.ID))
		defer lock.Close()
		if locked, _ := lock.TryLock(); !locked {
			holders[lab.ID] = []string{"a running mctl"}
		}
		labs[i] = s.read(lab.ID)
		if all && !lab.IsTemplate() { // also one that has to stay serves no new lab
			if err := s.Drop(lab.ID); err != nil {
				return nil, err
			}
		}
	}
	for {
		copies, err := e.ListSaved(ctx)
		if err != nil {
			return removed, err
		}
		onEngine, before := map[string]engine.SavedCopy{}, len(removed)
		for _, c := range copies {
			onEngine[c.ID] = c
			if _, err := os.Stat(s.path(c.ID)); os.IsNotExist(err) && s.owns(c.ID) && !slices.ContainsFunc(labs, hasID(c.ID)) {
				labs = append(labs, Lab{Source: engine.Source{ID: c.ID}})
			}
		}
		var kept []Pruned
		for _, lab := range slices.SortedFunc(slices.Values(labs), func(a, b Lab) int { return a.worth().Compare(b.worth()) }) {
			c := onEngine[lab.ID]
			p := Pruned{lab.ID, lab.Name, lab.Last().Step, c.Size, s.whyRemove(lab, labs, all), slices.Concat(c.UsedBy, holders[lab.ID])}
			report := &kept
			if p.Reason != "" && len(p.UsedBy) == 0 {
				if err := s.remove(ctx, e, lab.ID); err != nil {
					return removed, err
				}
				labs, report = slices.DeleteFunc(labs, hasID(lab.ID)), &removed
			}
			if p.Reason != "" && !lab.IsTemplate() {
				*report = append(*report, p)
			}
		}
		// Removing one may have freed the one that it rested on.
		if len(removed) == before || len(kept) == 0 {
			return append(removed, kept...), nil
		}
	}
}

func hasID(id string) func(Lab) bool { return func(lab Lab) bool { return lab.ID == id } }

// worth orders checkpoints for removal. It is the last use, or zero for one that goes in any case,
// so that none is removed for the room that those take.
func (c Lab) worth() time.Time {
	if time.Now().After(c.Expires) {
		return time.Time{}
	}
	return c.Used
}

// Remove removes a saved lab once no process holds it, whether or not machines rest on it.
func (s Store) Remove(ctx context.Context, e engine.Engine, id string) error {
	lock := lockOn(s.path(id))
	defer lock.Close()
	// Without a folder, it is another store's or an earlier release's.
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.remove(ctx, e, id)
}

func (s Store) remove(ctx context.Context, e engine.Engine, id string) error {
	if err := s.Drop(id); err != nil {
		return err
	}
	if err := e.DeleteSaved(ctx, id); err != nil {
		return err
	}
	return os.RemoveAll(s.path(id))
}
