package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
	"mctl/pkg/workspace"
)

func (a *app) trustCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "trust MACHINE",
		Short: "Pin the host key that a machine has now",
		Long: `mctl refuses a machine whose SSH host key has changed, as when a playbook has made
new ones. This shows the new key, asks, and pins it for every command.`,
		Example: `  mctl trust web1
  mctl trust -f web1`,
		Args: cobra.ExactArgs(1),
		RunE: a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return lab.Trust(ctx, f, args[0], func(machine, fingerprint string) error {
				found := fmt.Sprintf("%s now has the host key %s", machine, fingerprint)
				switch {
				case force:
					return nil
				case !ui.IsTerminal(a.Stdin):
					return usage.Error{Err: errors.New(found + ", and there is no terminal to ask on: pass -f to pin it")}
				}
				yes, err := ui.Confirm(ctx, a.Stdin, a.Stderr, found+". Pin it?")
				if err == nil && !yes {
					return errors.New("nothing was changed")
				}
				return err
			})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return command
}
