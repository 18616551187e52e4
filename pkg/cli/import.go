package cli

import (
	"fmt"
	"strings"

	"mctl/pkg/admin"

	"github.com/spf13/cobra"
)

func (a *app) importCommand() *cobra.Command {
	var request admin.ImportOptions
	command := &cobra.Command{
		Use:   "import [VAGRANTFILE]",
		Short: "Write a machinefile from a Vagrantfile",
		Long: `Write a machinefile from a Vagrantfile, beside it or at --file.

This runs the Vagrantfile, as Vagrant would: it is a Ruby program, and can do all
that you can. Import only files that you trust. It needs Ruby, on PATH or inside
an installed Vagrant.

Whatever has no equivalent or changes its meaning is listed with its line, here
and at the top of the machinefile.`,
		Example: `  mctl import
  mctl import ../shop/Vagrantfile --file shop.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			o, err := a.options(command)
			if err != nil {
				return err
			}
			request.Source, request.Output = append(args, "")[0], a.Stderr
			imported, err := admin.Import(command.Context(), o, request)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(imported)
			}
			for _, note := range imported.Notes {
				fmt.Fprintln(a.Stderr, note)
			}
			_, err = fmt.Fprintf(a.Stdout, "Wrote %s: %s\nLook it over, then run `mctl up`.\n", imported.File, strings.Join(imported.Machines, ", "))
			return err
		},
	}
	command.Flags().BoolVarP(&request.Force, "force", "f", false, "replace a machinefile that exists")
	return command
}
