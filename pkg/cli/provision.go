package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) provisionCommand() *cobra.Command {
	var o lab.ProvisionOptions
	var tags, skipTags, vars []string
	var check, diff bool
	command := &cobra.Command{
		Use:   "provision [TARGET...] [-- ANSIBLE-ARGS]",
		Short: "Run the provisioning steps on running machines",
		Long: `Checks that the machines are ready, and runs every step on them, also those that
have run before. The inventory holds every ready machine, whatever the targets.`,
		Example: `  mctl provision
  mctl provision web --tags config -e release=1.4
  mctl provision --check --diff -- -vv`,
	}
	command.RunE = a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		pass := func(option string, values []string) {
			for _, value := range values {
				o.AnsibleArgs = append(o.AnsibleArgs, option+"="+value)
			}
		}
		pass("--tags", tags)
		pass("--skip-tags", skipTags)
		pass("--extra-vars", vars)
		if check {
			o.AnsibleArgs = append(o.AnsibleArgs, "--check")
		}
		if diff {
			o.AnsibleArgs = append(o.AnsibleArgs, "--diff")
		}
		var raw []string
		o.Targets, raw = splitAtDash(command, args)
		o.AnsibleArgs = append(o.AnsibleArgs, raw...)
		return lab.Provision(ctx, f, o)
	})
	flags := command.Flags()
	flags.StringArrayVarP(&tags, "tags", "t", nil, "run only the tasks with these `TAGS`")
	flags.StringArrayVar(&skipTags, "skip-tags", nil, "leave out the tasks with these `TAGS`")
	flags.StringArrayVarP(&vars, "extra-vars", "e", nil, "set a `VAR` as NAME=VALUE, JSON or @FILE")
	flags.BoolVar(&check, "check", false, "change nothing, and say what would change")
	flags.BoolVar(&diff, "diff", false, "show the changes to files")
	flags.StringSliceVar(&o.With, "provision-with", nil, "run only these `STEPS`, separated by commas")
	flags.BoolVar(&o.KeepGoing, "keep-going", false, "provision the ready machines even if others are not")
	accelerateFlag(command, &o.Accelerate)
	return command
}
