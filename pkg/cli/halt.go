package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) haltCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "halt [TARGET...]",
		Short: "Shut machines down",
		Long: `Presses each machine's power button, and powers off those that are still running
after their halt_timeout. A machine stops before those that it depends on.`,
		Example: `  mctl halt
  mctl halt -f web2`,
		RunE: a.withEvents(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Halt(ctx, f, lab.HaltOptions{Targets: args, Force: force})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "power off at once")
	return command
}
