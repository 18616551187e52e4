package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) collectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "collect DIR",
		Short: "Copy the machines' logs and the last run's files into a folder",
		Long: `Takes each machine's console, journal or syslog, kernel log, cloud-init logs and the
files under the machinefile's collect. A machine that is down yields its console.
Secrets are masked, private keys are left out, and only you can read the files.`,
		Example: `  mctl collect evidence`,
		Args:    cobra.ExactArgs(1),
		RunE: a.withEvents(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Collect(ctx, f, lab.CollectOptions{Dir: f.Abs(args[0])})
		}),
	}
}
