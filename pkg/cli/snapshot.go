package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
	"mctl/pkg/workspace"
)

func (a *app) snapshotCommand() *cobra.Command {
	var replace, keep bool
	save := &cobra.Command{
		Use:     "save NAME [TARGET...]",
		Short:   "Save machines, with their memory, as they are at one moment",
		Example: `  mctl snapshot save clean`,
		Args:    cobra.MinimumNArgs(1),
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.SaveSnapshot(ctx, f, args[0], args[1:], replace)
		}),
	}
	save.Flags().BoolVarP(&replace, "force", "f", false, "replace a snapshot of that name")
	pop := &cobra.Command{
		Use:     "pop [TARGET...]",
		Short:   "Restore the last pushed snapshot, and delete it",
		Example: `  mctl snapshot pop`,
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.PopSnapshot(ctx, f, args, keep)
		}),
	}
	pop.Flags().BoolVar(&keep, "no-delete", false, "keep the snapshot")
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Save and restore the lab, or some of its machines",
		Example: `  mctl snapshot save clean
  mctl snapshot restore clean`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(save, pop, &cobra.Command{
		Use:     "restore SNAPSHOT [TARGET...]",
		Short:   "Put machines back to a snapshot, discarding all since",
		Example: `  mctl snapshot restore clean db`,
		Args:    cobra.MinimumNArgs(1),
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.RestoreSnapshot(ctx, f, args[0], args[1:])
		}),
	}, &cobra.Command{
		Use:     "delete SNAPSHOT [TARGET...]",
		Short:   "Delete a snapshot",
		Example: `  mctl snapshot delete clean`,
		Args:    cobra.MinimumNArgs(1),
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.DeleteSnapshot(ctx, f, args[0], args[1:])
		}),
	}, &cobra.Command{
		Use:     "push [TARGET...]",
		Short:   "Save a snapshot for pop",
		Example: `  mctl snapshot push`,
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.PushSnapshot(ctx, f, args)
		}),
	}, &cobra.Command{
		Use:     "list [TARGET...]",
		Short:   "List snapshots",
		Example: `  mctl snapshot list --json`,
		RunE:    a.brief(workspace.Load, a.listSnapshots),
	})
	return command
}

func (a *app) listSnapshots(ctx context.Context, f workspace.Folder, args []string) error {
	snapshots, err := lab.Snapshots(ctx, f, args)
	if err != nil {
		return err
	}
	if a.json {
		return a.encoder().Encode(map[string][]lab.Snapshot{"snapshots": snapshots})
	}
	var rows [][]string
	for _, s := range snapshots {
		rows = append(rows, []string{s.Name, s.Taken.Local().Format(time.DateTime), yesNo(s.Memory), strings.Join(s.Machines, ",")})
	}
	return ui.Table(a.Stdout, []string{"NAME", "TAKEN", "MEMORY", "MACHINES"}, rows)
}
