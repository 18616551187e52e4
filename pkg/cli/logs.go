package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
)

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:   "logs [TARGET...]",
		Short: "Print what machines wrote to their consoles since they started",
		Example: `  mctl logs db
  mctl logs --follow`,
		// Unlike withEvents, this exits when the reader closes the pipe.
		RunE: func(command *cobra.Command, args []string) error {
			return a.run(ui.Options{JSON: a.json}, lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
				return lab.Logs(ctx, f, args, follow)
			})(command, args)
		},
	}
	command.Flags().BoolVar(&follow, "follow", false, "keep printing until interrupted")
	return command
}
