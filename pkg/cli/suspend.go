package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/workspace"
)

func (a *app) suspendCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "suspend [TARGET...]",
		Short:   "Save machines' memory to disk and stop them",
		Example: `  mctl suspend`,
		RunE:    a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error { return lab.Suspend(ctx, f, args) }),
	}
}
