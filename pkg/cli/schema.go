package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"mctl/pkg/machinefile"
	"mctl/pkg/step/kinds"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the machinefile's JSON Schema, for editors",
		Long: `With the schema, an editor completes and explains the keys as you type. For editors that
use the YAML language server, save it and begin the machinefile with this line:

  # yaml-language-server: $schema=mctl.json`,
		Example: `  mctl schema > mctl.json`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			a.started = true
			schema, err := machinefile.Schema(kinds.All)
			if err == nil {
				_, err = fmt.Fprintf(a.Stdout, "%s\n", schema)
			}
			return err
		},
	}
}
