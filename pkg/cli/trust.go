package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/usage"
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
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Trust(ctx, f, args[0], func(machine, fingerprint string) error {
				found := fmt.Sprintf("%s now has the host key %s", machine, fingerprint)
				noTerminal := usage.Errorf("%s, and there is no terminal to ask on: pass -f to pin it", found)
				return a.askUser(ctx, force, found+". Pin it?", noTerminal)
			})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return command
}
