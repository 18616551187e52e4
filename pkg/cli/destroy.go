package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) destroyCommand() *cobra.Command {
	var force, noHooks, discard bool
	command := &cobra.Command{
		Use:   "destroy [TARGET...]",
		Short: "Remove machines and their disks",
		Long: `Removes machines in parallel, with their disks and keys. The lab's networks are removed
with its last machine. It also finds machines that the machinefile no longer names.

It first brings home what running guests have written to shared folders. If it cannot,
it names the files, removes nothing and exits 4.`,
		Example: `  mctl destroy
  mctl destroy -f web2`,
		RunE: a.withEvents(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Destroy(ctx, f, lab.DestroyOptions{Targets: args, Confirm: a.confirm(ctx, force, "Destroy"), NoHooks: noHooks, Discard: discard})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	command.Flags().BoolVar(&noHooks, "no-hooks", false, "skip all hooks, including those that failed earlier")
	discardFlag(command, &discard)
	return command
}

func discardFlag(command *cobra.Command, discard *bool) {
	command.Flags().BoolVar(discard, "discard", false, "go on although a shared folder's files cannot be brought to this host")
}
