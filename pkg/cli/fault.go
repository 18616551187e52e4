package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mctl/pkg/fault"
	"mctl/pkg/lab"
)

func (a *app) faultCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "fault",
		Short: "Cut, slow, pause or crash machines, from outside their guests",
		Long: `Faults need no tool and no root in a guest, and take no lock, so they can be set
during a play and from one. mctl ssh and Ansible still reach a machine that is cut
off from the others. Separate several targets by commas.`,
		Example: `  mctl fault isolate node1
  mctl fault list
  mctl fault clear`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	var jitter time.Duration
	delay := a.setFault(fault.Delay, "TARGET TIME", "Hold back what machines send to the others", "node1 200ms --jitter 50ms", func(f *fault.Fault, text string) error {
		return f.SetDelay(text, jitter)
	})
	delay.Flags().DurationVar(&jitter, "jitter", 0, "vary each delay by up to this `TIME`, either way")
	command.AddCommand(
		a.setFault(fault.Partition, "TARGET TARGET", "Cut all traffic between two sets of machines", "node1,node2 node3", func(f *fault.Fault, text string) error {
			f.Others = splitTargets(text)
			return nil
		}),
		a.setFault(fault.Isolate, "TARGET", "Cut machines off from every other one", "node1", nil),
		delay,
		a.setFault(fault.Loss, "TARGET PERCENT", "Lose some of what machines send to the others", "node1 10%", (*fault.Fault).SetLoss),
		a.setFault(fault.Pause, "TARGET", "Stall machines, as a host that hangs would", "node1", nil),
		a.setFault(fault.Crash, "TARGET", "Cut the power of machines", "node1", nil),
		a.listFaults("list", "List the faults that are in force", lab.Faults),
		a.listFaults("clear", "End every fault, and power crashed machines on", lab.ClearFaults),
	)
	return command
}

// splitTargets leaves a /regex/ whole.
func splitTargets(text string) []string {
	if strings.HasPrefix(text, "/") {
		return []string{text}
	}
	return strings.Split(text, ",")
}

// setFault returns the command for a kind of fault. second reads its second argument, if it has one.
func (a *app) setFault(kind fault.Kind, arguments, short, example string, second func(*fault.Fault, string) error) *cobra.Command {
	return &cobra.Command{
		Use:     string(kind) + " " + arguments,
		Short:   short,
		Example: "  mctl fault " + string(kind) + " " + example,
		Args:    cobra.ExactArgs(len(strings.Fields(arguments))),
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			asked := fault.Fault{Kind: kind, Machines: splitTargets(args[0])}
			if second != nil {
				if err := second(&asked, args[1]); err != nil {
					return err
				}
			}
			asked, err := lab.AddFault(ctx, f, asked)
			if err != nil {
				return err
			}
			return result(a, asked, asked.String()+"\n")
		}),
	}
}

func (a *app) listFaults(name, short string, find func(context.Context, lab.Folder) ([]fault.Fault, error)) *cobra.Command {
	return &cobra.Command{
		Use:     name,
		Short:   short,
		Example: "  mctl fault " + name,
		Args:    cobra.NoArgs,
		RunE: a.withResult(lab.Salvage, func(ctx context.Context, f lab.Folder, _ []string) error {
			faults, err := find(ctx, f)
			if err != nil {
				return err
			}
			return list(a, "faults", faults, []string{"FAULT", "MACHINES", "DETAIL"}, func(f fault.Fault) []string {
				return []string{string(f.Kind), strings.Join(f.Machines, ","), f.Detail()}
			})
		}),
	}
}
