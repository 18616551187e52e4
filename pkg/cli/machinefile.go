package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/admin"
	"mctl/pkg/image"
	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
	"mctl/pkg/step/kinds"
	"mctl/pkg/usage"
	"mctl/pkg/vagrantfile"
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
		RunE: a.withOptions(func(_ context.Context, o lab.Options, args []string) error {
			path, err := admin.Init(o, cmp.Or(append(args, "")[0], image.Default))
			if err != nil {
				return err
			}
			return result(a, map[string]string{"file": path}, fmt.Sprintf("Wrote %s. Edit it, then run `mctl up`.\n", path))
		}),
	}
}

func (a *app) importCommand() *cobra.Command {
	var request admin.ImportOptions
	command := &cobra.Command{
		Use:   "import [VAGRANTFILE]",
		Short: "Write a machinefile from a Vagrantfile",
		Long: `Write a machinefile from a Vagrantfile, beside it or at --file.

This runs the Vagrantfile, as Vagrant would: it is a Ruby program, and runs with
your permissions. Import only files that you trust. It needs Ruby, on PATH or inside
an installed Vagrant.

Whatever has no equivalent or changes its meaning is listed with its line, here
and at the top of the machinefile. What will stop the lab comes first. With
--verbose, repeats are not folded, and settings that are not needed are listed too.`,
		Example: `  mctl import
  mctl import ../shop/Vagrantfile --file shop.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, args []string) error {
			request.Source = append(args, "")[0]
			request.Output = a.Stderr
			imported, err := admin.Import(ctx, o, request)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(imported)
			}
			for _, section := range vagrantfile.Report(imported.Notes, a.verbose) {
				fmt.Fprintln(a.Stderr, section.Heading)
				for _, note := range section.Notes {
					fmt.Fprintln(a.Stderr, " ", note)
				}
			}
			next := "Look it over, then run `mctl up`."
			if len(imported.Notes) > 0 && imported.Notes[0].Level == vagrantfile.Stops {
				next = "The lab is not ready yet: fix what is listed first, here and at the top of that file."
			}
			_, err = fmt.Fprintf(a.Stdout, "Wrote %s: %s\n%s\n", imported.File, strings.Join(imported.Machines, ", "), next)
			return err
		}),
	}
	command.Flags().BoolVarP(&request.Force, "force", "f", false, "replace a machinefile that exists")
	return command
}

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate",
		Short: "Check the machinefile, and the files that it names",
		Long: `If Ansible is installed, it also checks the syntax of the playbooks. What need not
stop a run, such as a role that is yet to be installed, is only a warning.`,
		Example: `  mctl validate --file staging.yaml`,
		Args:    cobra.NoArgs,
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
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
