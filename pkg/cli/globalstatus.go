package cli

import (
	"github.com/spf13/cobra"

	"mctl/pkg/admin"
	"mctl/pkg/event"
	"mctl/pkg/ui"
)

func (a *app) globalStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "global-status",
		Short: "List the machines of all labs",
		Long:  `Asks this host's system and rootless daemons, or the one that --uri names.`,
		Example: `  mctl global-status
  mctl global-status --uri qemu+ssh://big/system`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			o, err := a.options(command)
			if err != nil {
				return err
			}
			o.Emit = func(event.Event) {}
			machines, err := admin.GlobalStatus(command.Context(), o)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(map[string][]admin.GlobalMachine{"machines": machines})
			}
			var rows [][]string
			for _, m := range machines {
				rows = append(rows, []string{m.Lab, m.Name, string(m.State), m.URI, m.Path})
			}
			return ui.Table(a.Stdout, []string{"LAB", "NAME", "STATE", "URI", "FOLDER"}, rows)
		},
	}
}
