package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
	"mctl/pkg/usage"
)

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate",
		Short: "Check the machinefile, and the files that it names",
		Long: `If Ansible is installed, it also checks the syntax of the playbooks. What need not
stop a run, such as a role that is yet to be installed, is only a warning.`,
		Example: `  mctl validate --file staging.yaml`,
		Args:    cobra.NoArgs,
		RunE: a.withResult(loadEachLeg, func(ctx context.Context, f lab.Folder, _ []string) error {
			tellOfLocalFile(f)
			if err := f.Validate(); err != nil {
				return err
			}
			if err := f.File.CheckVariables(); err != nil {
				f.Emit.Warn("%v", err)
			}
			check := ansible.SyntaxCheck{Lab: f.File, State: f.State, Environ: f.Environ, Getenv: f.Getenv, Emit: f.Emit}
			if err := check.Run(ctx); err != nil {
				return usage.Wrap(err)
			}
			machines := machinefile.Names(f.File.Machines)
			return result(a, struct {
				Lab      string   `json:"lab"`
				File     string   `json:"file"`
				Machines []string `json:"machines"`
			}{f.File.Name, f.File.File, machines}, fmt.Sprintf("Lab %s is valid: %s\n", f.File.Name, strings.Join(machines, ", ")))
		}),
	}
}

// loadEachLeg checks the machinefile with every combination of its matrix, and returns it with the first.
func loadEachLeg(o lab.Options) (f lab.Folder, err error) {
	legs, variables := lab.Legs(o)
	for i, leg := range slices.Backward(legs) {
		if f, err = lab.Load(leg); err == nil && len(legs) > 1 {
			err = f.Validate()
		}
		if err != nil && len(legs) > 1 {
			return f, fmt.Errorf("with %s:\n%w", strings.Join(variables[i], " "), err)
		}
	}
	return f, err
}

// tellOfLocalFile names the file that is merged over the machinefile, because it is easily forgotten.
func tellOfLocalFile(f lab.Folder) {
	if files := filesInOrder(f.File); len(files) > 1 && !f.Salvaged {
		f.Emit.Notice("%s is in force; `mctl config` shows the result", filepath.Base(files[1]))
	}
}

// filesInOrder returns the machinefile, and then the file that is merged over it.
func filesInOrder(file *machinefile.Lab) []string {
	files := file.Sources()
	slices.Reverse(files)
	return files
}
