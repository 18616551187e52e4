package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) playCommand() *cobra.Command {
	var o lab.PlayOptions
	command := &cobra.Command{
		Use:   "play PLAYBOOK... [-- ANSIBLE-ARGS]",
		Short: "Run any playbook on the running machines",
		Long: `Runs the playbooks in one ansible-playbook, with the lab's inventory and the defaults
under the machinefile's "ansible". They are not recorded as a step.`,
		Example: `  mctl play upgrade.yml
  mctl play restart.yml -- --limit web1 -e reason=test`,
		Args: func(command *cobra.Command, args []string) error {
			if o.Playbooks, o.AnsibleArgs = splitAtDash(command, args); len(o.Playbooks) == 0 {
				return errors.New("name a playbook; `mctl provision` runs those of the machinefile")
			}
			return nil
		},
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
			return lab.Play(ctx, f, o)
		}),
	}
	command.Flags().BoolVar(&o.KeepGoing, "keep-going", false, "run on the ready machines even if others are not")
	accelerateFlag(command, &o.Accelerate)
	return command
}
