// Package folders is the action that brings the machines' synced folders up to date.
package folders

import (
	"context"

	"mctl/pkg/step"
)

// An Action syncs the folders of machines.
type Action struct{}

// Inputs are the files that the guests get.
func (Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, err error) {
	in.Sources, err = p.Synced()
	return in, err
}

// Run syncs the folders.
func (Action) Run(ctx context.Context, env *step.Env) error {
	return env.Guests.Sync(ctx, env.Machines)
}
