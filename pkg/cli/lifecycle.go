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

func (a *app) suspendCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "suspend [TARGET...]",
		Short:   "Save machines' memory to disk and stop them",
		Example: `  mctl suspend`,
		RunE:    a.withEvents(lab.Load, lab.Suspend),
	}
}

func (a *app) resumeCommand() *cobra.Command {
	var overcommit bool
	command := &cobra.Command{
		Use:     "resume [TARGET...]",
		Short:   "Resume suspended machines",
		Example: `  mctl resume`,
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Resume(ctx, f, args, overcommit)
		}),
	}
	overcommitFlag(command, &overcommit)
	return command
}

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

// confirm returns a function that asks before machines' data is discarded.
func (a *app) confirm(ctx context.Context, force bool, verb string) lab.Confirm {
	return func(machines []string) error {
		names := strings.Join(machines, ", ")
		question := fmt.Sprintf("%s %s, and discard all data there?", verb, names)
		noTerminal := usage.Errorf("this discards the data of %s, and there is no terminal to ask on: pass -f to go ahead", names)
		return a.askUser(ctx, force, question, noTerminal)
	}
}

// askUser returns nil if force is set or the user answers yes, and noTerminal if it cannot ask.
func (a *app) askUser(ctx context.Context, force bool, question string, noTerminal error) error {
	switch {
	case force:
		return nil
	case !ui.IsTerminal(a.Stdin):
		return noTerminal
	}
	yes, err := ui.Confirm(ctx, a.Stdin, a.Stderr, question)
	if err == nil && !yes {
		return errors.New("nothing was changed")
	}
	return err
}
