package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) cpCommand() *cobra.Command {
	var sudo bool
	command := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy files and folders to machines, or from them",
		Long: `A path in a guest is written TARGET:PATH; begin a local path that has a colon
with ./. A destination that is a folder, or ends in /, receives the sources by
name. From a group or a pattern, each machine's files arrive in DST/MACHINE/.`,
		Example: `  mctl cp app.conf web:/tmp/
  mctl cp --sudo conf/. db:/etc/postgresql/
  mctl cp --sudo all:/var/log logs`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("give a source and a destination, as in `mctl cp app.conf web:/tmp/`")
			}
			return nil
		},
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Copy(ctx, f, args, sudo)
		}),
	}
	command.Flags().BoolVar(&sudo, "sudo", false, "read or write as root in the guest")
	command.Flags().BoolP("recursive", "r", true, "folders are always copied whole")
	_ = command.Flags().MarkHidden("recursive") // accepted because users of scp type it
	return command
}
