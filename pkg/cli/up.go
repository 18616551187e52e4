package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
	"mctl/pkg/workspace"
)

func (a *app) upCommand() *cobra.Command {
	var recreate, force, dryRun, timings bool
	command := &cobra.Command{
		Use:   "up [TARGET...]",
		Short: "Create, boot and provision machines",
		Long: `Boots the machines side by side, waits until all are ready, and then runs the
provisioning steps that they have not had yet. Running it again changes nothing.

A target is a machine, a group, a glob (web*), a range (web[2:4]), a /regex/ or
all. What a target depends on comes up with it.`,
		Example: `  mctl up
  mctl up web --no-provision
  mctl up --parallel=4 --keep-going
  mctl up --warm --timings
  mctl up db --recreate`,
	}
	options := upFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		o := options(args)
		if recreate {
			o.Recreate = a.confirm(command.Context(), force, "Recreate")
		}
		if dryRun {
			return a.brief(workspace.Load, func(ctx context.Context, f workspace.Folder, _ []string) error { return a.dryRun(ctx, f, o) })(command, args)
		}
		var timeline *ui.Timeline
		err := a.long(workspace.Load, func(ctx context.Context, f workspace.Folder, _ []string) error {
			// With --json, the events have the times.
			if timings && !a.json {
				timeline = ui.NewTimeline()
				f.Emit = timeline.Tap(f.Emit)
			}
			return lab.Up(ctx, f, o)
		})(command, args)
		if timeline != nil && !has[usage.Error](err) {
			timeline.Print(a.Stdout)
		}
		return err
	}
	flags := command.Flags()
	flags.BoolVar(&recreate, "recreate", false, "destroy the targets first, and make them anew")
	flags.BoolVarP(&force, "force", "f", false, "do not ask before --recreate")
	flags.BoolVar(&dryRun, "dry-run", false, "say what would be done, and change nothing")
	flags.BoolVar(&timings, "timings", false, "end with a timeline of each machine's stages")
	return command
}

// upFlags adds the flags that up shares with reload, and returns how to read them.
func upFlags(command *cobra.Command) func(targets []string) lab.UpOptions {
	var o lab.UpOptions
	var serial bool
	flags := command.Flags()
	flags.Var((*parallelism)(&o.Parallel), "parallel", "boot at most this many machines at once; auto suits the host's cores and accelerator")
	flags.Lookup("parallel").NoOptDefVal = automatic
	flags.BoolVar(&serial, "no-parallel", false, "boot one machine at a time")
	flags.BoolVar(&o.Provision.Again, "provision", false, "run all steps again")
	flags.BoolVar(&o.NoProvision, "no-provision", false, "run no provisioning step")
	flags.StringSliceVar(&o.Provision.With, "provision-with", nil, "run only these `STEPS`, separated by commas")
	flags.BoolVar(&o.KeepGoing, "keep-going", false, "provision the ready machines even if others failed")
	flags.BoolVar(&o.Warm, "warm", false, "clone new machines from a template that has booted already")
	overcommitFlag(command, &o.Overcommit)
	command.MarkFlagsMutuallyExclusive("parallel", "no-parallel")
	command.MarkFlagsMutuallyExclusive("provision", "no-provision")
	command.MarkFlagsMutuallyExclusive("provision-with", "no-provision")
	return func(targets []string) lab.UpOptions {
		if o.Targets = targets; serial {
			o.Parallel = 1
		}
		return o
	}
}

func overcommitFlag(command *cobra.Command, value *bool) {
	command.Flags().BoolVar(value, "overcommit", false, "start machines even if they do not fit in the host's memory")
}

func (a *app) dryRun(ctx context.Context, f workspace.Folder, o lab.UpOptions) error {
	intents, err := lab.DryRun(ctx, f, o)
	if err != nil {
		return err
	}
	if a.json {
		return a.encoder().Encode(map[string][]lab.Intent{"machines": intents})
	}
	var rows [][]string
	for _, i := range intents {
		rows = append(rows, []string{i.Name, string(i.Action), strings.Join(i.Steps, ","), describe(i.Changes)})
	}
	return a.table([]string{"NAME", "ACTION", "STEPS", "EDITED"}, rows)
}

const automatic = "auto"

// parallelism is the value of --parallel. Zero is automatic.
type parallelism int

func (p *parallelism) Type() string { return "N" }

func (p *parallelism) String() string {
	if *p == 0 {
		return automatic
	}
	return strconv.Itoa(int(*p))
}

func (p *parallelism) Set(text string) error {
	n, err := strconv.Atoi(text)
	if text != automatic && (err != nil || n < 1) {
		return errors.New("give a number from 1 up, or auto")
	}
	*p = parallelism(n)
	return nil
}

// joinParallel makes `--parallel 4` mean --parallel=4. A flag whose value may
// be left out does not otherwise take the next word.
func joinParallel(args []string) []string {
	args = append([]string{}, args...)
	for i := 0; i+1 < len(args) && args[i] != "--"; i++ {
		if _, err := strconv.Atoi(args[i+1]); args[i] == "--parallel" && (err == nil || args[i+1] == automatic) {
			args = slices.Replace(args, i, i+2, "--parallel="+args[i+1])
		}
	}
	return args
}
