package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/usage"
)

func (a *app) configCommand() *cobra.Command {
	var showEnv bool
	command := &cobra.Command{
		Use:   "config",
		Short: "Show the machinefile as it is in force",
		Long: `Prints the machinefile with its local file merged over it, its references replaced, and the
defaults merged into each machine and Ansible step. It begins with the files that made it.

A value from the environment may be a secret, so its reference stands in its place.`,
		Example: `  mctl config
  mctl config --show-env --json | jq .config.machines`,
		Args: cobra.NoArgs,
		RunE: a.withResult(lab.Load, func(_ context.Context, f lab.Folder, _ []string) error {
			config, err := f.File.Config(f.LookupEnv, showEnv)
			if err != nil {
				return usage.Wrap(err)
			}
			text, err := config.YAML()
			if err != nil {
				return err
			}
			files, heading := filesInOrder(f.File), ""
			for _, file := range files {
				heading += "# From " + file + "\n"
			}
			if len(config.Hidden) > 0 {
				heading += "# Hidden without --show-env: " + strings.Join(config.Hidden, ", ") + "\n"
			}
			return result(a, struct {
				Files  []string       `json:"files"`
				Hidden []string       `json:"hidden"`
				Config map[string]any `json:"config"`
			}{files, config.Hidden, config.Data()}, heading+string(text))
		}),
	}
	command.Flags().BoolVar(&showEnv, "show-env", false, "also show the values that come from the environment")
	return command
}
