package saved

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"mctl/pkg/engine"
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

// A pruning is one prune of the checkpoints on one engine.
type pruning struct {
	Store
	all bool
	// left has the checkpoints that are not removed yet, the last used first.
	left []Lab
}

func (s Store) newPruning(e engine.Engine, all bool) (pruning, error) {
	checkpoints, err := s.List()
	return pruning{s, all, slices.DeleteFunc(checkpoints, func(c Lab) bool {
		return c.Format > format || (c.Damage == nil && !c.IsOn(e.Info()))
	})}, err
}

// reason says why a checkpoint is to go, or nothing.
func (p pruning) reason(c Lab) string {
	var total int64
	for _, other := range p.left {
		total += other.Size
	}
	switch {
	case !c.Usable():
		return "it is incomplete or damaged"
	case time.Now().After(c.Expires):
		return "it has expired"
	case p.all:
		return "all were asked for"
	case total > int64(p.Limit):
		return "the cache is larger than " + p.Limit.String()
	}
	return ""
}

// CollectIfDue is Collect, but leaves the engine alone while the store has nothing that is to go.
func (s Store) CollectIfDue(ctx context.Context, e engine.Engine) ([]Pruned, error) {
	// A store that has been deleted may have left checkpoints with the engine.
	if _, err := os.Stat(s.root); err != nil {
		return s.Collect(ctx, e, false)
	}
	p, err := s.newPruning(e, false)
	if err != nil || !slices.ContainsFunc(p.left, func(c Lab) bool { return p.reason(c) != "" && !s.beingSaved(c) }) {
		return nil, err
	}
	return s.Collect(ctx, e, false)
}

// Collect removes an engine's checkpoints that are incomplete or have expired, and then the least
// recently used until the rest fit the limit, or with all every one. It keeps those that are in use.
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
		copies, err := e.Checkpoints(ctx)
		if err != nil {
			return pruned, err
		}
		removed, kept, err := p.removeUnused(ctx, copies, busy)
		pruned = append(pruned, removed...)
		if err != nil || len(removed) == 0 || len(kept) == 0 {
			return append(pruned, kept...), err
		}
	}
}

func (p *pruning) removeUnused(ctx context.Context, copies []engine.CheckpointCopy, busy map[string]bool) (removed, kept []Pruned, err error) {
	byID := map[string]engine.CheckpointCopy{}
	for _, c := range copies {
		byID[c.ID] = c
		_, err := os.Stat(p.path(c.ID))
		if os.IsNotExist(err) && strings.HasPrefix(c.ID, p.idPrefix()) && p.index(c.ID) < 0 {
			p.left = append(p.left, Lab{Checkpoint: engine.Checkpoint{ID: c.ID}})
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
		if err := p.remove(ctx, c.ID, held); err != nil {
			return removed, kept, err
		}
		removed = append(removed, result)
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

func (p *pruning) remove(ctx context.Context, id string, held engine.CheckpointCopy) error {
	if err := p.Drop(id); err != nil {
		return err
	}
	if held.Remove != nil {
		if err := held.Remove(ctx); err != nil {
			return err
		}
	}
	i := p.index(id)
	p.left = slices.Delete(p.left, i, i+1)
	return os.RemoveAll(p.path(id))
}
