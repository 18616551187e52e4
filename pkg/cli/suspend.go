package cli

import (
	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) suspendCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "suspend [TARGET...]",
		Short:   "Save machines' memory to disk and stop them",
		Example: `  mctl suspend`,
		RunE:    a.withEvents(lab.Load, lab.Suspend),
	}
}
