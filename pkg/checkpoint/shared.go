package checkpoint

import (
	"context"
	"slices"

	"mctl/pkg/machinefile"
)

// shared returns the files of the lab's shared and mounted folders.
func (r *Reader) shared(ctx context.Context) (Inputs, error) {
	in := newInputs()
	files, seen := r.walk(ctx, in, allModes), map[string]bool{}
	for _, m := range r.file.Machines {
		for _, folder := range m.Syncs {
			if source := digestOf(append([]string{folder.From, string(folder.Type)}, folder.Exclude...)...); folder.Type != machinefile.Rsync && !seen[source] {
				seen[source] = true
				if err := files.addSynced(folder); err != nil {
					return in, err
				}
			}
		}
	}
	return in, nil
}

// sharedEdits names the shared files that were edited or removed since the boot. They reach the guests
// after every step, so the guests no longer have what the key says. A new file is taken for the run's output.
func (c *Cache) sharedEdits(ctx context.Context) string {
	now, err := c.Reader.shared(ctx)
	if err != nil {
		return err.Error()
	}
	return describe(slices.DeleteFunc(now.changesSince(c.sharedAtBoot), func(c change) bool { return c.how == added }))
}
