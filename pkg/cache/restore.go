package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"mctl/pkg/plan"
	"mctl/pkg/saved"
)

// A Rejection says that a lab could not come from a checkpoint after all, and has to be planned without it.
type Rejection struct {
	ID  string
	Why error
	// NotLoaded says that the machines did not come back from it. That may be the host's fault, so the
	// checkpoint is dropped only once the lab has come up without it.
	NotLoaded bool
}

func (r *Rejection) Error() string {
	return fmt.Sprintf("checkpoint %s cannot be restored: %v", r.ID, r.Why)
}

const unusable = "its checkpoint could not be used"

func (r *Rejection) reason() string {
	if r.NotLoaded {
		return unusable
	}
	return r.Why.Error()
}

// Candidates returns the checkpoints that match the lab, those with the most steps first.
func (c *Chain) Candidates() (candidates []saved.Lab) {
	if len(c.layers) == 0 {
		return nil
	}
	all, err := c.request.Store.List()
	if err != nil {
		c.request.Emit.Warn("the cache cannot be read: %v", err)
	}
	for _, candidate := range all {
		switch {
		case c.passedOver[candidate.ID] != "":
		case candidate.Damage != nil && !candidate.Used.IsZero():
			c.drop(candidate.ID, candidate.Damage)
		case !candidate.Usable() || c.inCommon(candidate) < len(candidate.Layers) || (c.request.Again && len(candidate.Layers) > 1):
		case c.hasExpired(candidate):
			c.passedOver[candidate.ID] = "its checkpoint has expired"
		default:
			candidates = append(candidates, candidate)
		}
	}
	slices.SortStableFunc(candidates, func(a, b saved.Lab) int { return len(b.Layers) - len(a.Layers) })
	return candidates
}

func (c *Chain) hasExpired(candidate saved.Lab) bool {
	for i, l := range candidate.Layers {
		if time.Since(l.Ran) > c.layers[i].maxAge {
			return true
		}
	}
	return false
}

// Hold takes the planner's choice, and keeps its checkpoint from being removed. It returns false if
// that turns out to be damaged or gone, and it is then no longer a candidate.
func (c *Chain) Hold(ctx context.Context, source plan.Source) (sound bool, err error) {
	c.Release()
	c.from, c.passed = nil, 0
	maps.Copy(c.passedOver, source.PassedOver)
	if source.Checkpoint == nil {
		return true, nil
	}
	switch c.from, err = c.request.Store.Hold(ctx, c.request.Engine, *source.Checkpoint); {
	case errors.Is(err, saved.ErrGone):
		c.passedOver[source.Checkpoint.ID] = unusable
		return false, nil
	case errors.Is(err, saved.ErrDamaged):
		c.drop(source.Checkpoint.ID, err)
		return false, nil
	case err != nil:
		return false, err
	}
	c.passed = len(c.from.Layers)
	for i, l := range c.from.Layers {
		c.layers[i].Ran = l.Ran
	}
	return true, nil
}

// Held returns the checkpoint that the lab comes from, or nil.
func (c *Chain) Held() *saved.Held { return c.from }

// Release lets the checkpoint be removed again, once no machine rests on it.
func (c *Chain) Release() {
	if c.from != nil {
		c.from.Release()
	}
}

func (c *Chain) drop(id string, why error) {
	c.passedOver[id] = unusable
	c.request.Emit.Notice("dropping checkpoint %s: %v", id, why)
	if !c.request.ReadOnly {
		_ = c.request.Store.Drop(id) // if it stays, the next lab finds the same
	}
}

// Booted notes that every machine is ready and its hooks have run. It returns a *Rejection if those
// have changed the inputs, so that the restored lab is not what a built one would be.
func (c *Chain) Booted(ctx context.Context) error {
	if len(c.layers) == 0 {
		return nil
	}
	defer c.Release()
	for _, rejected := range c.request.Rejected {
		if rejected.NotLoaded {
			c.drop(rejected.ID, errors.New("the lab has come up without it"))
		}
	}
	c.sharedAtBoot, _ = c.read(ctx, c.request.sharedSources) // Passed reports the error
	for i, l := range c.layers {
		now, err := c.read(ctx, l.sources)
		if i == 0 {
			c.digestAtBoot = now.Digest()
		}
		switch edits := now.EditsSince(l.inputs); {
		case ctx.Err() != nil:
			return ctx.Err()
		case i >= c.passed:
			l.inputs.Restamp(now) // a hook may have written the same again
		case err != nil:
			return &Rejection{ID: c.from.ID, Why: err}
		case len(edits) > 0:
			return &Rejection{ID: c.from.ID, Why: fmt.Errorf("during the boot, %s", edits)}
		case i == 0 && c.digestAtBoot != c.from.Synced:
			return &Rejection{ID: c.from.ID, Why: errors.New("the hooks have left other synced files than when its checkpoint was saved")}
		}
	}
	return nil
}
