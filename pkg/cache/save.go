package cache

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"mctl/pkg/inputs"
	"mctl/pkg/saved"
)

// Passed notes that the lab has come as far as a step, or with no name that it has booted and got its
// folders. It reports whether the lab is what its key says. If not, no later checkpoint is saved either.
func (c *Chain) Passed(ctx context.Context, step string) bool {
	last := slices.Index(c.Keyed(), step)
	for ; c.passed <= last; c.passed++ {
		l := &c.layers[c.passed]
		if why := c.whyStale(ctx, *l); why != "" {
			c.request.Emit.Notice("no checkpoint is saved from %s on, because during this run %s", l.name(), why)
			c.Stop()
			return false
		}
		l.Ran = time.Now().UTC()
	}
	return last >= 0
}

// whyStale looks for edits, because the key was made before the boot, and the guests have what the
// files held when the step ran. A new file in a shared folder is taken for the run's output.
func (c *Chain) whyStale(ctx context.Context, l layer) string {
	now, err := c.read(ctx, l.sources)
	shared, sharedErr := c.read(ctx, c.request.sharedSources)
	if err := cmp.Or(err, sharedErr); err != nil {
		return err.Error()
	}
	return cmp.Or(now.EditsSince(l.inputs).String(), now.WritesSince(l.inputs).String(), shared.ChangesSince(c.sharedAtBoot).WithoutNew().String())
}

// Draft returns where the checkpoint of the layers that the lab has passed goes, and what the cache knows of it.
func (c *Chain) Draft() (saved.Store, saved.Draft) {
	d := saved.Draft{
		Name: c.request.File.Name, Synced: c.digestAtBoot, Memory: c.request.Compatibility.NoMemory == "",
		PassOver: slices.Collect(maps.Keys(c.passedOver)),
	}
	sets := map[int]inputs.Set{}
	for i, l := range c.layers[:c.passed] {
		d.Layers, sets[i] = append(d.Layers, l.Layer), l.inputs
		if expires := l.Ran.Add(l.maxAge); i == 0 || expires.Before(d.Expires) {
			d.Expires = expires
		}
	}
	d.Inputs = []byte(inputs.JSON(sets))
	if c.from != nil {
		d.RestsOn = &c.from.Lab
	}
	return c.request.Store, d
}

// Stop keeps any further checkpoint from being saved.
func (c *Chain) Stop() { c.layers = c.layers[:c.passed] }
