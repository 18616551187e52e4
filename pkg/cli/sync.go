package cli

import (
	"context"

	"mctl/pkg/access"
	"mctl/pkg/workspace"

	"github.com/spf13/cobra"
)

func (a *app) syncCommand() *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "sync [TARGET...]",
		Short: "Send the synced folders to running machines",
		Long: `Brings the machines' folders of type rsync up to date, as up does before it
provisions. Files are deleted in a guest only where the folder has delete: true.`,
		Example: `  mctl sync
  mctl sync web --watch`,
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			err := access.Sync(ctx, f, args, watch)
			if watch && ctx.Err() != nil {
				return remoteStatus(ExitInterrupted) // a watch has no job left to finish
			}
			return err
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "sync again after every change, until Ctrl-C")
	return command
}
