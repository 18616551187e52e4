package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
)

func (a *app) upCommand() *cobra.Command {
	var recreate, force, discard, dryRun, timings bool
	var ttl time.Duration
	var from string
	command := &cobra.Command{
		Use:   "up [TARGET...]",
		Short: "Create, boot and provision machines",
		Long: `Boots the machines in parallel, waits until all are ready, and then runs the
provisioning steps that have not run on them yet. Running it again changes nothing.

A target is a machine, a group, a glob (web*), a range (web[2:4]), a /regex/ or
all. The machines that a target depends on are started too.`,
		Example: `  mctl up
  mctl up web --no-provision
  mctl up --parallel=4 --keep-going
  mctl up --warm --timings
  mctl up --cache
  mctl up --from oci://registry.example/team/labs:split-brain
  mctl up db --recreate`,
	}
	options, cacheUse := upFlags(command), cacheFlags(command)
	travel := travelFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		o := options(args)
		o.TTL, o.Cache = ttl, cacheUse()
		if recreate {
			o.Recreate = a.confirm(command.Context(), force, "Recreate")
			o.Discard = discard
		}
		if command.Flags().Changed("from") && len(args) > 0 {
			return usage.Errorf("--from makes the whole lab, and takes no targets")
		}
		if dryRun {
			return a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
				o.Travel = travel(f.Options)
				return a.dryRun(ctx, f, o)
			})(command, args)
		}
		var timeline *ui.Timeline
		err := a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
			// With --json, the events have the times.
			if timings && !a.json {
				timeline = ui.NewTimeline()
				f.Emit = timeline.Tap(f.Emit)
			}
			if o.Travel = travel(f.Options); command.Flags().Changed("from") {
				return lab.UpFrom(ctx, f, from, o)
			}
			return lab.Up(ctx, f, o)
		})(command, args)
		if timeline != nil && !has[usage.Error](err) {
			timeline.Print(a.Stdout)
		}
		return err
	}
	flags := command.Flags()
	flags.BoolVar(&recreate, "recreate", false, "destroy the targets first, and create them again")
	flags.BoolVarP(&force, "force", "f", false, "do not ask before --recreate")
	discardFlag(command, &discard)
	flags.BoolVar(&dryRun, "dry-run", false, "say what would be done, and change nothing")
	flags.BoolVar(&timings, "timings", false, "end with a timeline of each machine's stages")
	flags.Func("ttl", "let mctl prune remove the lab after this `TIME`, such as 2h", func(text string) (err error) {
		ttl, err = machinefile.ParseAge(text)
		return err
	})
	fromFlag(command, &from)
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
	accelerateFlag(command, &o.Provision.Accelerate)
	command.MarkFlagsMutuallyExclusive("parallel", "no-parallel")
	command.MarkFlagsMutuallyExclusive("provision", "no-provision")
	command.MarkFlagsMutuallyExclusive("provision-with", "no-provision")
	return func(targets []string) lab.UpOptions {
		o.Targets = targets
		if serial {
			o.Parallel = 1
		}
		return o
	}
}

func overcommitFlag(command *cobra.Command, value *bool) {
	command.Flags().BoolVar(value, "overcommit", false, "start machines even if they do not fit in the host's memory")
}

func accelerateFlag(command *cobra.Command, value *machinefile.Accelerator) {
	command.Flags().Func("accelerate", "carry the tasks of every Ansible step by `WHAT`: none or mitogen", func(text string) error {
		*value = machinefile.Accelerator(text)
		if *value != machinefile.Unaccelerated && *value != machinefile.Mitogen {
			return errors.New("give none or mitogen")
		}
		return nil
	})
}

func (a *app) dryRun(ctx context.Context, f lab.Folder, o lab.UpOptions) error {
	preview, err := lab.DryRun(ctx, f, o)
	if err != nil {
		return err
	}
	if a.json {
		return a.encoder().Encode(preview)
	}
	var rows [][]string
	for _, i := range preview.Machines {
		rows = append(rows, []string{i.Name, string(i.Action), strings.Join(i.Steps, ","), describeChanges(i.Changes)})
	}
	if err := a.compactTable([]string{"NAME", "ACTION", "STEPS", "EDITED"}, rows); err != nil || len(preview.Operations) == 0 {
		return err
	}
	rows = nil
	for _, op := range preview.Operations {
		what, machines := strings.TrimSpace(string(op.Kind)+" "+op.Name), strings.Join(op.Machines, ",")
		if op.Parallel {
			what += " (parallel)"
		}
		if len(op.Machines) == len(preview.Machines) && len(op.Machines) > 1 {
			machines = "all " + strconv.Itoa(len(op.Machines))
		}
		rows = append(rows, []string{what, machines})
	}
	fmt.Fprintln(a.Stdout)
	return a.compactTable([]string{"OPERATION", "MACHINES"}, rows)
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

// joinParallel rewrites `--parallel 4` as --parallel=4, because pflag does not take the next word as
// the value of a flag whose value is optional.
func joinParallel(args []string) []string {
	args = append([]string{}, args...)
	for i := 0; i+1 < len(args) && args[i] != "--"; i++ {
		_, err := strconv.Atoi(args[i+1])
		if args[i] == "--parallel" && (err == nil || args[i+1] == automatic) {
			args = slices.Replace(args, i, i+2, "--parallel="+args[i+1])
		}
	}
	return args
}
