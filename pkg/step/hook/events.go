package hook

import (
	"context"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

func (r Runner) envOf(m plan.Machine) []string {
	if m.Record.UUID == "" {
		return machineEnv(r.Lab, guest.Host{Name: m.Name}, "")
	}
	return machineEnv(r.Lab, r.Guests.Host(m.Record), m.Record.Hostname)
}

// runsOnce reports whether a hook that has passed is recorded, so that it is not run again.
func runsOnce(event model.HookEvent) bool {
	return event == model.AfterReady || event == model.BeforeDestroy
}

// runAll runs hooks for a machine, in order, until one fails.
func (r Runner) runAll(ctx context.Context, m plan.Machine, hooks []state.Hook, env []string, stage func(string)) error {
	for _, h := range hooks {
		if runsOnce(h.Event) && slices.Contains(m.Record.HooksDone, h.Key) {
			continue
		}
		if h.InGuest && !m.Reachable() {
			r.Emit.Warn("hook %s is left out for %s, which is not running", h.Name, m.Name)
			continue
		}
		stage("hook " + h.Name)
		if _, err := r.run(ctx, h, m.Name, env); err != nil {
			return err
		}
		if runsOnce(h.Event) && m.Record.UUID != "" {
			if err := r.State.UpdateMachine(m.Name, func(record *state.Machine) { record.HooksDone = append(record.HooksDone, h.Key) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// RunForMachine runs the hooks of one of a machine's events.
func (r Runner) RunForMachine(ctx context.Context, event model.HookEvent, m plan.Machine, stage func(string)) error {
	hooks := hooksFor(r.Lab, m.Name, event)
	if len(hooks) == 0 {
		return nil
	}
	return r.runAll(ctx, m, hooks, r.envOf(m), stage)
}

// BeforeStart runs a machine's before_boot hooks if it is to start cold. It returns the hooks that
// still count as done: after_ready ones run again after a boot, and before_destroy ones after any use.
func (r Runner) BeforeStart(ctx context.Context, m plan.Machine, stage func(string)) (done []string, err error) {
	if err := r.State.SaveDestroyHooks(r.destroyHooks(m)); err != nil {
		return nil, err
	}
	if m.State.Cold() {
		return nil, r.RunForMachine(ctx, model.BeforeBoot, m, stage)
	}
	for _, h := range hooksFor(r.Lab, m.Name, model.AfterReady) {
		if slices.Contains(m.Record.HooksDone, h.Key) {
			done = append(done, h.Key)
		}
	}
	return done, nil
}

// AfterReady runs a machine's after_ready hooks.
func (r Runner) AfterReady(ctx context.Context, record state.Machine, stage func(string)) error {
	m := plan.Machine{Name: record.Name, Record: record, State: model.Running}
	if err := r.State.SaveDestroyHooks(r.destroyHooks(m)); err != nil { // now with all its addresses
		return err
	}
	return r.RunForMachine(ctx, model.AfterReady, m, stage)
}

// RunForLab runs the hooks of one of the lab's events: on the host once, and in the ready
// machines side by side.
func (r Runner) RunForLab(ctx context.Context, event model.HookEvent, ready []string) (err error) {
	for _, h := range r.Lab.Hooks {
		switch {
		case h.Event != event:
		case h.InGuest:
			err = r.runInEach(ctx, h, ready)
		default:
			_, err = r.run(ctx, stored(h), "", labEnv(ready))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Runner) runInEach(ctx context.Context, h machinefile.Hook, ready []string) error {
	machines := slices.DeleteFunc(slices.Clone(ready), func(name string) bool { return !slices.Contains(h.Hosts, name) })
	return tasks.Phase{Machines: machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		record, err := r.State.Machine(name)
		if err == nil {
			_, err = r.run(ctx, stored(h), name, append(r.envOf(plan.Machine{Name: name, Record: record}), labEnv(ready)...))
		}
		return err
	}).Err()
}
