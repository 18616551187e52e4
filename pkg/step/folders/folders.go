// Package folders is the action that brings the machines' synced folders up to date.
package folders

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/copy"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/step"
)

// An Action syncs the folders of machines.
type Action struct {
	Machines []string
	// TwoWayOnly leaves out the folders of type rsync, which reach the guests only when they are sent.
	TwoWayOnly bool
}

// Inputs are the files that the guests get.
func (a Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, _ error) {
	seen := map[string]bool{}
	for _, m := range p.File.Machines {
		for _, folder := range m.Syncs {
			source := fmt.Sprintf("%q %q %q", folder.From, folder.Type, folder.Exclude)
			if seen[source] || !slices.Contains(a.Machines, m.Name) || (a.TwoWayOnly && folder.Type == machinefile.Rsync) {
				continue
			}
			seen[source] = true
			if folder.Type == machinefile.VirtioFS {
				in.Mounted = append(in.Mounted, folder.From)
				continue
			}
			names, err := copy.SyncedNames(folder)
			if err != nil {
				return in, fmt.Errorf("listing %s: %w", folder.From, err)
			}
			in.Synced = append(in.Synced, inputs.Listing{Root: folder.From, Names: names})
		}
	}
	return in, nil
}

// Run syncs the folders.
func (a Action) Run(ctx context.Context, env *step.Env) error {
	if a.TwoWayOnly {
		return env.Guests.Share(ctx, env.Machines)
	}
	return env.Guests.Sync(ctx, env.Machines)
}
