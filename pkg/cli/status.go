package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/plan"
	"mctl/pkg/ui"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status [TARGET...]",
		Short: "Show the state and addresses of machines",
		Example: `  mctl status
  mctl status --json | jq -r '.machines[].ip'`,
		RunE: a.withResult(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			tellOfLocalFile(f)
			status, err := lab.ReadStatus(ctx, f, args)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(status)
			}
			header := []string{"NAME", "STATE", "IP", "HOST", "PROVISIONED", "NETWORKS", "EDITED", "NOTES"}
			var rows [][]string
			for _, m := range status.Machines {
				var networks []string
				for _, name := range slices.Sorted(maps.Keys(m.Networks)) {
					networks = append(networks, name+"="+m.Networks[name])
				}
				for _, name := range slices.Sorted(maps.Keys(m.Networks6)) {
					networks = append(networks, name+"="+m.Networks6[name].String())
				}
				rows = append(rows, []string{
					m.Name, string(m.State), cmp.Or(m.IP, "-"), m.Host, yesNo(m.Provisioned),
					strings.Join(networks, ","), describeChanges(m.Changes), strings.Join(m.Notes, "; "),
				})
			}
			return a.compactTable(header, rows)
		}),
	}
}

func describeChanges(changes []plan.Change) string {
	texts := make([]string, len(changes))
	for i, change := range changes {
		texts[i] = change.String()
	}
	return strings.Join(texts, "; ")
}

// compactTable prints rows without the columns that are empty in all of them.
func (a *app) compactTable(header []string, rows [][]string) error {
	for column := len(header) - 1; column > 0; column-- {
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			header = slices.Delete(header, column, column+1)
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return ui.Table(a.Stdout, header, rows)
}
