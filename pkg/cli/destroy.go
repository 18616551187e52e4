package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
	"mctl/pkg/workspace"
)

func (a *app) destroyCommand() *cobra.Command {
	var force, noHooks bool
	command := &cobra.Command{
		Use:   "destroy [TARGET...]",
		Short: "Remove machines and their disks",
		Long: `Removes machines side by side, with their disks and keys. The lab's networks go
with its last machine. It also finds machines that the machinefile no longer names.`,
		Example: `  mctl destroy
  mctl destroy -f web2`,
		RunE: a.long(workspace.Salvage, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.Destroy(ctx, f, lab.DestroyOptions{Targets: args, Confirm: a.confirm(ctx, force, "Destroy"), NoHooks: noHooks})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	command.Flags().BoolVar(&noHooks, "no-hooks", false, "run no hook, and forget those that failed before")
	return command
}

// confirm returns the question that stands before discarding machines' data.
func (a *app) confirm(ctx context.Context, force bool, verb string) lab.Confirm {
	return func(machines []string) error {
		list := strings.Join(machines, ", ")
		switch {
		case force:
			return nil
		case !ui.IsTerminal(a.Stdin):
			return usage.Errorf("this discards the data of %s, and there is no terminal to ask on: pass -f to go ahead", list)
		}
		yes, err := ui.Confirm(ctx, a.Stdin, a.Stderr, fmt.Sprintf("%s %s, and discard all data there?", verb, list))
		if err == nil && !yes {
			return errors.New("nothing was changed")
		}
		return err
	}
}
