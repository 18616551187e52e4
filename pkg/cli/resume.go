package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/workspace"
)

func (a *app) resumeCommand() *cobra.Command {
	var overcommit bool
	command := &cobra.Command{
		Use:     "resume [TARGET...]",
		Short:   "Let suspended machines go on",
		Example: `  mctl resume`,
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.Resume(ctx, f, args, overcommit)
		}),
	}
	overcommitFlag(command, &overcommit)
	return command
}
