package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/inputs"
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
	for _, candidate := range c.stored {
		switch {
		case c.passedOver[candidate.ID] != "", !c.matches(candidate), c.request.Again && len(candidate.Layers) > 1:
		case c.hasExpired(candidate):
			c.passedOver[candidate.ID] = "its checkpoint has expired"
		default:
			candidates = append(candidates, candidate)
		}
	}
	slices.SortStableFunc(candidates, func(a, b saved.Lab) int { return len(b.Layers) - len(a.Layers) })
	return candidates
}

func (c *Chain) matches(candidate saved.Lab) bool {
	n := len(candidate.Layers)
	return n > 0 && c.inCommon(candidate) == n && c.verdicts[candidate.ID].layers == n
}

func (c *Chain) hasExpired(candidate saved.Lab) bool {
	for i, l := range candidate.Layers {
		if time.Since(l.Ran) > c.layers[i].cache.MaxAge {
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
	for id, why := range source.PassedOver {
		c.passedOver[id], c.inUse[id] = why+" (destroy the lab that has them, or use the rootless backend, on which copies run side by side)", true
	}
	if source.Checkpoint == nil {
		return true, nil
	}
	if c.from, err = c.hold(ctx, *source.Checkpoint); err == nil && c.from.Parcel() == nil && !c.hasItsOutputs() {
		c.Release()
		c.from, err = nil, saved.ErrDamaged
	}
	switch {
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
	return true, nil
}

// Held returns the checkpoint that the lab comes from, or nil.
func (c *Chain) Held() *saved.Held { return c.from }

// Trace returns what a step of the checkpoint has read, or nil.
func (c *Chain) Trace(step string) *inputs.Trace {
	return c.records[c.from.ID].Layers[slices.Index(c.Keyed(), step)].Inputs.Trace
}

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
	if !c.NeedsUpdate() { // which reads its outputs
		defer c.Release()
	}
	for _, rejected := range c.request.Rejected {
		if rejected.NotLoaded {
			c.drop(rejected.ID, errors.New("the lab has come up without it"))
		}
	}
	if err := c.readAfterHooks(ctx); err != nil {
		return err
	}
	if c.from != nil {
		for i, was := range c.records[c.from.ID].Layers {
			c.layers[i].record, c.layers[i].Key, c.layers[i].Ran = was, c.from.Layers[i].Key, c.from.Layers[i].Ran
		}
	}
	var err error
	if c.sent, err = c.readSent(ctx); err != nil && c.from != nil && ctx.Err() == nil {
		return &Rejection{ID: c.from.ID, Why: err}
	}
	if err == nil && c.passed < len(c.layers) {
		c.mounted, err = c.readMounted(ctx)
	}
	if err != nil && ctx.Err() == nil {
		c.giveUp(err.Error())
	}
	return ctx.Err()
}

// readAfterHooks takes the inputs as the hooks have left them, since that is how the steps find them.
func (c *Chain) readAfterHooks(ctx context.Context) error {
	if !c.request.hasHostHooks() {
		return nil
	}
	for i := range c.layers {
		l := &c.layers[i]
		now, _, err := c.read(ctx, *l)
		if err != nil && i < c.passed && ctx.Err() == nil {
			return &Rejection{ID: c.from.ID, Why: err}
		} else if err != nil || i == 0 { // a hook's script that has changed since is an edit
			continue
		}
		for _, change := range inputs.CompareFiles(l.Inputs.Files, now.Files).And(now.WritesSince(l.Inputs)) {
			l.ByHooks = append(l.ByHooks, change.Name)
		}
		l.Inputs = now
	}
	if c.from != nil {
		if v := c.compare(ctx, c.from.Lab, true); v.why != "" && ctx.Err() == nil {
			return &Rejection{ID: c.from.ID, Why: fmt.Errorf("during the boot, %s", v.why)}
		}
	}
	return ctx.Err()
}
