package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/saved"
	"mctl/pkg/state"
)

// Passed notes that the lab has booted, or with a name that it has passed that step. It reports
// whether a checkpoint is due.
func (c *Cache) Passed(ctx context.Context, step string) bool {
	if c.done == len(c.layers) || c.layers[c.done].Step != step {
		return false
	}
	l := &c.layers[c.done]
	// The key was made before the boot, and the guests have what the files held when the step ran.
	now, err := l.read(ctx)
	why := cmp.Or(describe(now.editsSince(l.inputs)), describe(now.writesSince(l.inputs)), c.sharedEdits(ctx))
	if err != nil {
		why = err.Error()
	}
	if why != "" {
		c.Emit.Notice("no checkpoint is saved from %s on, because during this run %s", l.name(), why)
		c.Stop()
		return false
	}
	l.Ran = time.Now().UTC()
	c.done++
	return step != "" || c.Everything
}

// Stop keeps any further checkpoint from being saved.
func (c *Cache) Stop() { c.layers = c.layers[:c.done] }

// Save makes a checkpoint of the layers that the lab has passed, unless there is one. fill has the
// engine add the machines to it. After an error, a prune removes what there is.
func (c *Cache) Save(ctx context.Context, dir state.Dir, lab state.Lab, machines []state.Machine, fill func(engine.Checkpoint) error) error {
	d := saved.Draft{
		Name: c.Reader.file.Name, Synced: c.synced, Memory: c.start.Fit.NoMemory == "",
		State: dir, Record: lab, Machines: machines, PassOver: slices.Collect(maps.Keys(c.passedOver)),
	}
	inputs := map[int]Inputs{}
	for i, l := range c.layers[:c.done] {
		d.Layers = append(d.Layers, l.Layer)
		if expires := l.Ran.Add(l.maxAge); i == 0 || expires.Before(d.Expires) {
			d.Expires = expires
		}
		inputs[i] = l.inputs
	}
	d.Inputs, _ = json.Marshal(inputs) // it has nothing that JSON refuses
	if c.From != nil {
		d.RestsOn = &c.From.Lab
	}
	made, err := c.Store.Save(ctx, c.Engine, d, fill)
	if made == nil {
		return err
	}
	notice := fmt.Sprintf("saved checkpoint %s of %s", made.ID, describeLayer(made.Last().Step))
	if made.Size > 0 { // some of Incus's pools do not count it
		notice += fmt.Sprintf(" (%s)", model.Size(made.Size))
	}
	c.Emit.Notice("%s", notice)
	return nil
}
