package cli

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/fault"
	"mctl/pkg/lab"
)

func (a *app) faultCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "fault",
		Short: "Cut, slow, pause or crash machines, or put their clocks off",
		Long: `Faults take no lock, so they can be set during a play and from one. All but clock are
made from outside the guests. mctl ssh and Ansible still reach a machine that is cut
off from the others. Separate several targets by commas.`,
		Example: `  mctl fault isolate node1
  mctl fault list
  mctl fault clear`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(
		a.setFault(fault.Partition, "Cut the traffic between two sets of machines", "node1,node2 node3", "web db --one-way --port 5432"),
		a.setFault(fault.Isolate, "Cut machines off from every other one", "node1"),
		a.setFault(fault.Delay, "Hold back what machines send to the others", "node1 200ms --jitter 50ms"),
		a.setFault(fault.Loss, "Lose some of what machines send to the others", "node1 10%"),
		a.setFault(fault.Pause, "Stall machines, as a host that hangs would", "node1"),
		a.setFault(fault.Crash, "Cut the power of machines", "node1"),
		a.setFault(fault.Clock, "Put the clocks of machines ahead or behind", "node1 +30s", "node2 -2d"),
		a.setFault(fault.SlowDisk, "Limit what the disks of machines read and write in a second", "node1 1MiB"),
		a.listFaults(),
		a.clearFaults(),
	)
	return command
}

func (a *app) setFault(kind fault.Kind, short string, examples ...string) *cobra.Command {
	asked, prefix := fault.Fault{Kind: kind}, "  mctl fault "+string(kind)+" "
	command := &cobra.Command{
		Use:     string(kind) + " " + kind.Arguments(),
		Short:   short,
		Example: prefix + strings.Join(examples, "\n"+prefix),
		Args:    cobra.ExactArgs(len(strings.Fields(kind.Arguments()))),
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			if err := asked.ReadArguments(args); err != nil {
				return err
			}
			set, err := lab.AddFault(ctx, f, asked)
			if err != nil {
				return err
			}
			return result(a, set, set.Numbered()+"\n")
		}),
	}
	asked.AddFlags(command.Flags())
	return command
}

// protectOffset moves the negative offset of `fault clock` behind a --, because pflag would take it for flags.
func protectOffset(args []string) []string {
	i := slices.IndexFunc(args, regexp.MustCompile(`^-\d`).MatchString)
	if i < 0 || !slices.Contains(args[:i], "fault") || !slices.Contains(args[:i], string(fault.Clock)) || slices.Contains(args, "--") {
		return args
	}
	return slices.Concat(args[:i], args[i+1:], []string{"--", args[i]})
}

func (a *app) listFaults() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the faults that are in force",
		Example: "  mctl fault list",
		Args:    cobra.NoArgs,
		RunE: a.withResult(lab.Salvage, func(ctx context.Context, f lab.Folder, _ []string) error {
			faults, err := lab.Faults(ctx, f)
			if err != nil {
				return err
			}
			return list(a, "faults", faults, []string{"ID", "FAULT", "MACHINES", "DETAIL"}, func(f fault.Fault) []string {
				return []string{strconv.Itoa(f.ID), string(f.Kind), strings.Join(f.Machines, ","), f.Detail()}
			})
		}),
	}
}

func (a *app) clearFaults() *cobra.Command {
	return &cobra.Command{
		Use:   "clear [ID|KIND]",
		Short: "End every fault, or one, and wait until stopped machines are ready",
		Example: `  mctl fault clear
  mctl fault clear 2
  mctl fault clear partition`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.withResult(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			which, err := fault.ParseChoice(args)
			if err != nil {
				return err
			}
			cleared, err := lab.ClearFaults(ctx, f, which)
			if err != nil {
				return err
			}
			var text string
			for _, one := range cleared {
				text += "cleared " + one.Numbered() + "\n"
			}
			return result(a, map[string][]fault.Fault{"faults": cleared}, cmp.Or(text, "no fault was in force\n"))
		}),
	}
}
