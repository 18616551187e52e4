package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) destroyCommand() *cobra.Command {
	var force, noHooks bool
	command := &cobra.Command{
		Use:   "destroy [TARGET...]",
		Short: "Remove machines and their disks",
		Long: `Removes machines in parallel, with their disks and keys. The lab's networks are removed
with its last machine. It also finds machines that the machinefile no longer names.`,
		Example: `  mctl destroy
  mctl destroy -f web2`,
		RunE: a.withEvents(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Destroy(ctx, f, lab.DestroyOptions{Targets: args, Confirm: a.confirm(ctx, force, "Destroy"), NoHooks: noHooks})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	command.Flags().BoolVar(&noHooks, "no-hooks", false, "skip all hooks, including those that failed earlier")
	return command
}
