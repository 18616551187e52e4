package checkpoint

import (
	"context"
	"slices"

	"mctl/pkg/ipam"
	"mctl/pkg/state"
)

// Adopt makes the records of a new lab's machines those of the guests in From, and stores them with
// their keys. They do not count as made yet.
func (c *Cache) Adopt(ctx context.Context, dir state.Dir, records []state.Machine) error {
	file := c.Reader.file
	stepKeys, restored := file.StepKeys(), c.Restored()
	for i := range records {
		m := &records[i]
		then := ipam.Layout{Machines: c.From.Machines}.Machine(m.Name)
		m.Checkpoint, m.SavedAs, m.Secured, m.OldKey = c.From.ID, then.Identity(), true, true
	}
	for _, step := range file.Steps {
		if !slices.Contains(restored, step.Name) {
			continue
		}
		inputs := c.Reader.Record(ctx, dir, step)
		for i, m := range records {
			if slices.Contains(step.Hosts, m.Name) {
				records[i].Pass(stepKeys.Of(step, m.Name), inputs)
			}
		}
	}
	for _, m := range records {
		keys, err := c.From.Keys(m.Name)
		if err == nil {
			err = dir.CreateRestoredMachine(m, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
