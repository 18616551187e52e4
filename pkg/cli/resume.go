package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) resumeCommand() *cobra.Command {
	var overcommit bool
	command := &cobra.Command{
		Use:     "resume [TARGET...]",
		Short:   "Resume suspended machines",
		Example: `  mctl resume`,
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Resume(ctx, f, args, overcommit)
		}),
	}
	overcommitFlag(command, &overcommit)
	return command
}
