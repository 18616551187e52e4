package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"mctl/pkg/saved"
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

// Draft returns the checkpoint of the layers that the lab has passed.
func (c *Cache) Draft() saved.Draft {
	d := saved.Draft{
		Name: c.Reader.file.Name, Synced: c.synced, Memory: c.start.Compatibility.NoMemory == "",
		PassOver: slices.Collect(maps.Keys(c.passedOver)),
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
	return d
}
