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
	return c.Backend.URI == e.URI && c.Backend.Session.Data == e.Session.Data
}

// A pruning is one collection of the saved labs on one engine.
type pruning struct {
	Store
	engine     engine.Engine
	everything bool
	// left has those that are not removed yet, the last used first.
	left []Lab
}

func (s Store) newPruning(e engine.Engine, all bool) (pruning, error) {
	labs, err := s.all()
	return pruning{s, e, all, slices.DeleteFunc(labs, func(c Lab) bool {
		return c.Format > format || (c.Damage == nil && !c.IsOn(e.Info()))
	})}, err
}

// reason says why a checkpoint is to go, or nothing.
func (p pruning) reason(c Lab) string {
	var total int64
	for _, other := range p.left {
		if !other.IsTemplate() {
			total += other.Size
		}
	}
	switch {
	case !c.Usable():
		return "it is incomplete or damaged"
	case c.IsTemplate():
		return "" // it goes with its image
	case time.Now().After(c.Expires):
		return "it has expired"
	case p.everything:
		return "all were asked for"
	case total > int64(p.Limit):
		return "the cache is larger than " + p.Limit.String()
	}
	return ""
}

// Tidy is Collect for a run that does not depend on it, and tells what went. It leaves the engine
// alone while the store has nothing that is to go.
func (s Store) Tidy(ctx context.Context, e engine.Engine, emit event.Sink) {
	p, err := s.newPruning(e, false)
	// A store that has been deleted may have left something with the engine.
	if _, missing := os.Stat(s.root); missing == nil && err == nil && !slices.ContainsFunc(p.left, func(c Lab) bool { return p.reason(c) != "" && !s.beingSaved(c) }) {
		return
	}
	pruned, err := s.Collect(ctx, e, false)
	if err != nil && ctx.Err() == nil {
		emit.Warn("pruning the cache: %v", err)
	}
	for _, p := range pruned {
		if len(p.UsedBy) == 0 {
			emit.Notice("removed checkpoint %s (%s): %s", p.ID, model.Size(p.Size), p.Reason)
		}
	}
}

// Collect removes an engine's checkpoints that are incomplete or have expired, and then the least
// recently used until the rest fit the limit, or with all every one. It keeps those that are in use.
// Of the templates it removes only the incomplete, and reports none.
func (s Store) Collect(ctx context.Context, e engine.Engine, all bool) (pruned []Pruned, err error) {
	storeLock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer storeLock.Close()
	p, err := s.newPruning(e, all)
	if err != nil {
		return nil, err
	}
	// With the lock on a checkpoint, no lab comes to rest on it after the engine has been asked.
	busy := map[string]bool{}
	for i, c := range p.left {
		lock := lockOn(s.path(c.ID))
		defer lock.Close()
		locked, _ := lock.TryLock()
		busy[c.ID], p.left[i] = !locked, s.read(c.ID)
	}
	// Removing one may free the one that it rested on.
	for {
		copies, err := e.ListSaved(ctx)
		if err != nil {
			return pruned, err
		}
		removed, kept, err := p.removeUnused(ctx, copies, busy)
		pruned = append(pruned, removed...)
		if err != nil || len(removed) == 0 || len(kept) == 0 {
			return slices.DeleteFunc(append(pruned, kept...), func(p Pruned) bool { return engine.Source{ID: p.ID}.IsTemplate() }), err
		}
	}
}

func (p *pruning) removeUnused(ctx context.Context, copies []engine.SavedCopy, busy map[string]bool) (removed, kept []Pruned, err error) {
	byID := map[string]engine.SavedCopy{}
	for _, c := range copies {
		byID[c.ID] = c
		_, err := os.Stat(p.path(c.ID))
		if os.IsNotExist(err) && p.owns(c.ID) && p.index(c.ID) < 0 {
			p.left = append(p.left, Lab{Source: engine.Source{ID: c.ID}})
		}
	}
	// Those that go in any case come first, so that none is removed for the room that they take.
	order := slices.Clone(p.left)
	slices.SortFunc(order, func(a, b Lab) int { return a.worth().Compare(b.worth()) })
	for _, c := range order {
		held := byID[c.ID]
		result := Pruned{ID: c.ID, Lab: c.Name, Step: c.Last().Step, Size: held.Size, Reason: p.reason(c), UsedBy: held.UsedBy}
		if busy[c.ID] {
			result.UsedBy = append(result.UsedBy, "a running mctl")
		}
		if result.Reason == "" {
			continue
		}
		if len(result.UsedBy) > 0 {
			kept = append(kept, result)
			continue
		}
		if err := p.remove(ctx, p.engine, c.ID); err != nil {
			return removed, kept, err
		}
		i := p.index(c.ID)
		p.left, removed = slices.Delete(p.left, i, i+1), append(removed, result)
	}
	return removed, kept, nil
}

// worth orders checkpoints: it is zero for one that has expired, and else its last use.
func (c Lab) worth() time.Time {
	if time.Now().After(c.Expires) {
		return time.Time{}
	}
	return c.Used
}

func (p pruning) index(id string) int {
	return slices.IndexFunc(p.left, func(c Lab) bool { return c.ID == id })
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
