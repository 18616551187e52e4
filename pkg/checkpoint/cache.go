package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/saved"
)

// A Cache is one new lab's use of the store: it finds the checkpoint to begin at, and saves later ones.
type Cache struct {
	Store  saved.Store
	Engine engine.Lab
	Reader *Reader
	Emit   event.Sink
	// Steps are those that the run is to take. Everything treats each as cached, and the booted lab too.
	Steps      []machinefile.Step
	Everything bool
	// Again restores no step, but only the booted lab.
	Again bool
	// ReadOnly changes nothing in the store, as for a dry run.
	ReadOnly bool

	start  Start
	layers []layer
	// done is how many of the layers the lab has.
	done int
	// passedOver says why checkpoints that match are of no use to this lab, by their ids.
	passedOver map[string]string
	// suspects could not be restored. That may be the host's fault, until the lab has come up without them.
	suspects []saved.Lab
	synced   string // as in saved.Lab
	// sharedAtBoot has the files of the shared folders as they were once the lab had booted.
	sharedAtBoot Inputs
	// From is the checkpoint that the lab is restored from, if any.
	From *saved.Held
}

// A layer is the booted lab, or one of the unbroken run of cached steps from the first.
type layer struct {
	saved.Layer
	maxAge time.Duration
	inputs Inputs
	read   func(context.Context) (Inputs, error)
}

func (l layer) name() string { return cmp.Or(l.Step, "the booted lab") }

// Wanted reports whether anything is to be cached.
func (c *Cache) Wanted() bool { return c.Everything || (len(c.Steps) > 0 && c.Steps[0].Cache != nil) }

// Begin works out the lab's keys. What cannot be cached is a warning.
func (c *Cache) Begin(ctx context.Context, start Start) {
	c.start, c.layers, c.done = start, nil, 0
	if c.passedOver == nil {
		c.passedOver = map[string]string{}
	}
	booted := layer{maxAge: machinefile.DefaultMaxAge, read: func(ctx context.Context) (Inputs, error) { return c.Reader.booted(ctx, start) }}
	if len(c.Steps) > 0 && c.Steps[0].Cache != nil {
		booted.maxAge = c.Steps[0].Cache.MaxAge
	}
	if !c.addLayer(ctx, booted) {
		return
	}
	for i, step := range c.Steps {
		if step.Cache == nil && c.Everything && step.Run != machinefile.RunAlways {
			step.Cache = &machinefile.Cache{MaxAge: machinefile.DefaultMaxAge}
		}
		if step.Cache == nil {
			c.WarnOfGap(i)
			if i > 0 && step.Parallel && c.Steps[i-1].Local == nil {
				c.Emit.Warn("no checkpoint is saved after step %s, because step %s runs beside it and is not cached", c.Steps[i-1].Name, step.Name)
			}
			return
		}
		read := func(ctx context.Context) (Inputs, error) { return c.Reader.ofCachedStep(ctx, step) }
		if !c.addLayer(ctx, layer{Layer: saved.Layer{Step: step.Name}, maxAge: step.Cache.MaxAge, read: read}) {
			return
		}
	}
}

// WarnOfGap says so if a step asks for the cache in vain, because the one at that index does not.
func (c *Cache) WarnOfGap(index int) {
	if i := slices.IndexFunc(c.Steps[index:], func(s machinefile.Step) bool { return s.Cache != nil }); i > 0 {
		c.Emit.Warn("step %s is not cached, because step %s before it is not", c.Steps[index+i].Name, c.Steps[index].Name)
	}
}

func (c *Cache) addLayer(ctx context.Context, l layer) bool {
	var err error
	if l.inputs, err = l.read(ctx); err != nil {
		if ctx.Err() == nil {
			c.Emit.Warn("%s is not cached: %v", l.name(), err)
		}
		return false
	}
	l.Key = l.inputs.Digest()
	if len(c.layers) > 0 {
		l.Key = digestOf(c.layers[len(c.layers)-1].Key, l.Key)
	}
	c.layers = append(c.layers, l)
	return true
}

// shared returns how many of its layers, from the first, a checkpoint has in common with the lab.
func (c *Cache) shared(candidate saved.Lab) (n int) {
	for n < min(len(candidate.Layers), len(c.layers)) && candidate.Layers[n].Key == c.layers[n].Key {
		n++
	}
	return n
}

// Choose holds the latest checkpoint that matches the lab, is sound and fits, as From. fits is asked
// last, and says why one does not. Choose may be called again, for another choice.
func (c *Cache) Choose(ctx context.Context, fits func(saved.Lab) error) error {
	c.Release()
	c.From, c.done = nil, 0
	all, err := c.Store.List()
	if err != nil {
		c.Emit.Warn("the cache cannot be read: %v", err)
	}
	slices.SortStableFunc(all, func(a, b saved.Lab) int { return len(b.Layers) - len(a.Layers) })
	for _, candidate := range all {
		if candidate.Damage != nil && !candidate.Used.IsZero() {
			c.drop(candidate, candidate.Damage)
		}
		if !candidate.Usable() || c.shared(candidate) < len(candidate.Layers) || c.passedOver[candidate.ID] != "" || (c.Again && len(candidate.Layers) > 1) {
			continue
		}
		if err := c.try(ctx, candidate, fits); err != nil || c.From != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) try(ctx context.Context, candidate saved.Lab, fits func(saved.Lab) error) (err error) {
	for i, l := range candidate.Layers {
		if time.Since(l.Ran) > c.layers[i].maxAge {
			c.passedOver[candidate.ID] = "its checkpoint has expired"
			return nil
		}
	}
	if why := fits(candidate); why != nil {
		c.passedOver[candidate.ID] = why.Error()
		return nil
	}
	switch c.From, err = c.Store.Hold(ctx, c.Engine, candidate); {
	case errors.Is(err, saved.ErrGone):
		return nil
	case errors.Is(err, saved.ErrDamaged):
		c.drop(candidate, err)
		return nil
	case err != nil:
		return err
	}
	c.done = len(candidate.Layers)
	for i, l := range candidate.Layers {
		c.layers[i].Ran = l.Ran
	}
	return nil
}

// Release lets From be removed again, but for the machines that rest on it by then.
func (c *Cache) Release() {
	if c.From != nil {
		c.From.Release()
	}
}

// PassOver gives up From for this lab.
func (c *Cache) PassOver(why error) {
	c.passedOver[c.From.ID] = why.Error()
	c.Release()
	c.From = nil
}

// Suspect gives up From, which could not be restored. Booted drops it.
func (c *Cache) Suspect(why error) {
	c.Emit.Notice("checkpoint %s cannot be restored: %v", c.From.ID, why)
	c.suspects = append(c.suspects, c.From.Lab)
	c.PassOver(errors.New(unusable))
}

const unusable = "its checkpoint could not be used"

func (c *Cache) drop(candidate saved.Lab, why error) {
	if c.passedOver[candidate.ID] != "" {
		return
	}
	c.passedOver[candidate.ID] = unusable
	c.Emit.Notice("dropping checkpoint %s: %v", candidate.ID, why)
	if !c.ReadOnly {
		_ = c.Store.Drop(candidate.ID) // if it stays, the next lab finds the same
	}
}

// Booted notes that every machine is ready and its hooks have run. It fails if From is not what the lab
// would have become, because those hooks have changed its inputs.
func (c *Cache) Booted(ctx context.Context) error {
	for _, candidate := range c.suspects {
		delete(c.passedOver, candidate.ID)
		c.drop(candidate, errors.New("the lab has come up without it"))
	}
	c.suspects = nil
	c.sharedAtBoot, _ = c.Reader.shared(ctx) // Passed reports the error
	for i, l := range c.layers {
		now, err := l.read(ctx)
		edits := now.editsSince(l.inputs)
		if i == 0 {
			c.synced = now.Digest()
		}
		switch {
		case i >= c.done:
			l.inputs.restamp(now) // a hook may have written the same again
		case err != nil:
			return err
		case len(edits) > 0:
			return fmt.Errorf("during the boot, %s", describe(edits))
		case i == 0 && c.synced != c.From.Synced:
			return errors.New("the hooks have left other synced files than when its checkpoint was saved")
		}
	}
	return nil
}

// Restored returns the names of the steps that From has.
func (c *Cache) Restored() (steps []string) {
	if c.From != nil {
		for _, l := range c.layers[1:len(c.From.Layers)] {
			steps = append(steps, l.Step)
		}
	}
	return steps
}
