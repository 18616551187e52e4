package hook

import (
	"context"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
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

// InGuestAfterReady returns the keys of the after_ready hooks that run in a machine's guest. A guest that
// is restored from a checkpoint has had them, and they might undo what the steps did after them.
func (r Runner) InGuestAfterReady(machine string) (keys []string) {
	for _, h := range hooksFor(r.Lab, machine, model.AfterReady) {
		if h.InGuest {
			keys = append(keys, h.Key)
		}
	}
	return keys
}
