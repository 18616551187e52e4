package provision

import (
	"context"
	"errors"
	"math"
	"slices"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/hook"
)

// localEvent is what a local step finds in MCTL_EVENT.
const localEvent = "step"

// local runs a command on the host. It does so as the lab's only hook, so that the two have the same
// folder and environment, and are ended in the same way.
func (r *run) local(ctx context.Context, step machinefile.Step) error {
	if err := r.writeInventory(ctx); err != nil {
		return err
	}
	lab, output := *r.Lab, r.output(step.Name)
	// The step's own timeout is in ctx.
	lab.Hooks = []machinefile.Hook{{Name: step.Name, Event: localEvent, Command: step.Local.Command, Timeout: math.MaxInt64}}
	runner := hook.Runner{
		Lab: &lab, State: r.State,
		Environ: append(slices.Clip(r.Environ), "MCTL_INVENTORY="+r.inventory),
		Emit:    func(line event.Event) { _, _ = output.Write([]byte(line.Message)) },
	}
	machines := slices.DeleteFunc(slices.Clone(r.Targets), func(name string) bool { return !slices.Contains(step.Hosts, name) })
	err := runner.RunForLab(ctx, localEvent, machines)
	if failure, failed := errors.AsType[*hook.Error](err); failed {
		return failure.Err
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
