package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"mctl/pkg/admin"
	"mctl/pkg/image"
)

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [IMAGE]",
		Short: "Write a first machinefile",
		Long:  "IMAGE is " + image.Default + " unless you name another.",
		Example: `  mctl init
  mctl init ubuntu/24.04
  mctl init ~/images/golden.box`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			o, err := a.options(command)
			if err != nil {
				return err
			}
			path, err := admin.Init(o, cmp.Or(append(args, "")[0], image.Default))
			if err != nil {
				return err
			}
			return result(a, map[string]string{"file": path}, fmt.Sprintf("Wrote %s. Edit it, then run `mctl up`.\n", path))
		},
	}
}
