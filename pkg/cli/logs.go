package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/access"
	"mctl/pkg/ui"
	"mctl/pkg/workspace"
)

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:   "logs [TARGET...]",
		Short: "Print what machines wrote to their consoles since they started",
		Example: `  mctl logs db
  mctl logs --follow`,
		// Not a.long: it is to end when its reader does.
		RunE: func(command *cobra.Command, args []string) error {
			return a.run(command, args, ui.Options{JSON: a.json}, workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
				return access.Logs(ctx, f, args, follow)
			})
		},
	}
	command.Flags().BoolVar(&follow, "follow", false, "go on printing until interrupted")
	return command
}
