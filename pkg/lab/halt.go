package lab

import (
	"context"
	"errors"
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// HaltOptions are the choices of a halt.
type HaltOptions struct {
	Targets []string
	// Force powers the machines off without shutting them down.
	Force bool
}

// Halt shuts machines down, those that depend on others first.
func Halt(ctx context.Context, f Folder, o HaltOptions) error {
	l, err := Open(ctx, f, Teardown)
	if err != nil {
		return err
	}
	defer l.Close()
	halted, err := l.halt(ctx, o)
	if err == nil {
		l.summarize(halted, "stopped")
	}
	return err
}

func (l *Lab) halt(ctx context.Context, o HaltOptions) (int, error) {
	chosen, err := l.Choose(o.Targets)
	if err != nil {
		return 0, err
	}
	chosen = only(chosen, isCreated)
	if !o.Force && slices.ContainsFunc(chosen, func(m plan.Machine) bool { return m.State == model.Suspended }) {
		// Its memory may hold what its disk lacks, so it is resumed to shut down.
		if err := l.EngineLab().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
			return 0, err
		}
	}
	if !o.Force {
		l.shareBeforeStopping(ctx, chosen)
	}
	hooks := l.hooks()
	return len(chosen), l.takeDown(ctx, "halt", model.Stopped, chosen, func(ctx context.Context, m plan.Machine, stage func(string)) error {
		switch {
		case m.State.Cold():
		case o.Force:
			err := hooks.RunForMachine(ctx, model.BeforeHalt, m, stage)
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				l.Emit.Warn("%v", err)
			}
		default:
			shared := m.State == model.Running && !l.hasHooks(model.BeforeHalt)
			if err := l.wake(ctx, &m); err != nil {
				return err
			}
			if err := hooks.RunForMachine(ctx, model.BeforeHalt, m, stage); err != nil {
				return err
			}
			if !shared {
				l.shareBeforeStopping(ctx, []plan.Machine{m})
			}
			if err := l.ShutDown(ctx, m.Ref(), m.Name, stage); err != nil {
				return err
			}
		}
		return l.EngineLab().PowerOff(ctx, m.Ref())
	})
}

// wake resumes a suspended or paused machine, without waiting for the guest.
func (l *Lab) wake(ctx context.Context, m *plan.Machine) error {
	if m.State == model.Running {
		return nil
	}
	if err := l.EngineLab().Start(ctx, m.Ref()); err != nil {
		return err
	}
	m.State = model.Running
	// Only a hook in the guest needs the way in, and it reports its own failure.
	if m.Made() && l.EngineLab().Connect(ctx, &m.Record.Spec) == nil {
		return l.State.UpdateMachine(m.Name, func(r *state.Machine) { r.Private = m.Record.Private })
	}
	return nil
}

// takeDown does a job that ends machines' processes, and with the last of them stops the networks.
func (l *Lab) takeDown(ctx context.Context, name string, goal model.State, chosen []plan.Machine, do job) error {
	outcomes := l.dependentsFirst(ctx, tasks.Phase{Name: name, Goal: string(goal)}, chosen, do)
	for _, name := range outcomes.Passed() {
		m := l.Machines[name]
		m.State = goal
		l.Machines[name] = m
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if l.Record.ID != "" && !l.anyActive() {
		return errors.Join(outcomes.Err(), l.stopNetworks(ctx))
	}
	return outcomes.Err()
}
