package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) reloadCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "reload [TARGET...]",
		Short: "Restart machines, applying the machinefile's edits",
		Long: `Halts the machines and brings them up again, with their new CPUs, memory, NICs,
ports and larger or added disks. An edit that would discard data needs up --recreate.`,
		Example: `  mctl reload db
  mctl reload --provision`,
	}
	options := upFlags(command)
	command.RunE = a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		return lab.Reload(ctx, f, options(args), force)
	})
	command.Flags().BoolVarP(&force, "force", "f", false, "power off at once instead of shutting down")
	return command
}
