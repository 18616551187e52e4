package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) verifyCommand() *cobra.Command {
	var o lab.VerifyOptions
	command := &cobra.Command{
		Use:   "verify",
		Short: "Run the checks, or one scenario, on the running lab",
		Long: `Syncs the folders and runs the machinefile's verify steps, until one fails. It creates and
resets nothing, so what a scenario does to the lab stays. It exits 4 if a step fails.`,
		Example: `  mctl verify
  mctl verify --idempotent
  mctl verify --scenario failover`,
		Args: cobra.NoArgs,
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error { return lab.Verify(ctx, f, o) }),
	}
	command.Flags().BoolVar(&o.Idempotent, "idempotent", false, "first run the Ansible steps again, and fail if a task changes anything")
	command.Flags().Func("scenario", "run the scenario called `NAME` in place of the verify steps", func(name string) error {
		if name == "" || o.Scenario != "" {
			return errors.New("give the name of one scenario; `mctl test` runs several")
		}
		o.Scenario = name
		return nil
	})
	accelerateFlag(command, &o.Accelerate)
	return command
}
