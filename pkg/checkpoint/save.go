package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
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
	saved := Checkpoint{
		Format: format, Checkpoint: engine.Checkpoint{ID: c.Store.newID(), Memory: c.start.Fit.NoMemory == ""},
		Lab: c.Reader.file.Name, Backend: lab.Backend, Synced: c.synced, Seals: map[string]string{},
		MACSeed: cmp.Or(lab.MACSeed, lab.ID), Networks: lab.Networks,
	}
	inputs := map[int]Inputs{}
	for i, l := range c.layers[:c.done] {
		saved.Layers = append(saved.Layers, l.SavedLayer)
		if expires := l.Ran.Add(l.maxAge); i == 0 || expires.Before(saved.Expires) {
			saved.Expires = expires
		}
		inputs[i] = l.inputs
	}
	for _, m := range machines {
		saved.Machines = append(saved.Machines, state.Machine{Name: m.Name, UUID: m.Identity(), MAC: m.MAC, IP: m.IP, NICs: m.NICs})
	}
	if c.From != nil {
		maps.Copy(saved.Seals, c.From.Seals)
	}

	lock, err := c.Store.begin(ctx, saved, c.passedOver)
	if lock == nil {
		return err
	}
	defer lock.Close()
	if err := c.Engine.CheckCheckpointRoom(ctx, saved.Checkpoint, machines); err != nil {
		return err
	}
	if err := fill(saved.Checkpoint); err != nil {
		return err
	}
	if saved.Seals[saved.ID], saved.Size, err = c.Engine.Seal(ctx, saved.ID); err != nil {
		return err
	}
	if size := model.Size(saved.Size); size > c.Store.Limit {
		return fmt.Errorf("it takes %s, and the whole cache may take %s: raise MCTL_CACHE_SIZE", size, c.Store.Limit)
	}
	if err := c.Store.complete(saved, inputs, dir); err != nil {
		return fmt.Errorf("writing to %s: %w", c.Store.root, err)
	}
	notice := fmt.Sprintf("saved checkpoint %s of %s", saved.ID, describeLayer(saved.Last().Step))
	if saved.Size > 0 { // some of Incus's pools do not count it
		notice += fmt.Sprintf(" (%s)", model.Size(saved.Size))
	}
	c.Emit.Notice("%s", notice)
	return nil
}
