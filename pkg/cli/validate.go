package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/machinefile"
	"mctl/pkg/workspace"
)

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "validate",
		Short:   "Check the machinefile, and the files that it names",
		Example: `  mctl validate --file staging.yaml`,
		Args:    cobra.NoArgs,
		RunE: a.brief(workspace.Load, func(_ context.Context, f workspace.Folder, _ []string) error {
			file, err := f.File, f.Validate()
			if err != nil {
				return err
			}
			machines := machinefile.Names(file.Machines)
			return result(a, struct {
				Lab      string   `json:"lab"`
				File     string   `json:"file"`
				Machines []string `json:"machines"`
			}{file.Name, file.File, machines}, fmt.Sprintf("Lab %s is valid: %s\n", file.Name, strings.Join(machines, ", ")))
		}),
	}
}
