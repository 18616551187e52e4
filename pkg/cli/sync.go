package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) syncCommand() *cobra.Command {
	var watch, accept bool
	command := &cobra.Command{
		Use:   "sync [TARGET...]",
		Short: "Bring the synced folders of running machines up to date",
		Long: `Brings the machines' folders of type rsync up to date, as up does before it
provisions. Files are deleted in a guest only where the folder has delete: true.
Folders of type shared go both ways: what the guests have written reaches this
host and the other guests. A guest's changes to files that this host would run are
held back until you pass --accept.`,
		Example: `  mctl sync
  mctl sync web --watch
  mctl sync --accept`,
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			err := lab.Sync(ctx, f, lab.SyncOptions{Targets: args, Watch: watch, Accept: accept})
			if watch && ctx.Err() != nil {
				return remoteStatus(ExitInterrupted) // Ctrl-C is the normal way to end a watch
			}
			return err
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "sync again after every change, until Ctrl-C")
	command.Flags().BoolVar(&accept, "accept", false, "also take the guests' changes that are held back")
	command.MarkFlagsMutuallyExclusive("watch", "accept")
	return command
}
