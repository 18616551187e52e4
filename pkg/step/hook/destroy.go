package hook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// destroyHooks returns a machine's. For one that the file no longer names, those are the ones
// that it had at its last up.
func (r Runner) destroyHooks(m plan.Machine) state.DestroyHooks {
	all := state.DestroyHooks{Machine: m.Name, UUID: m.Ref().UUID, Hooks: hooksFor(r.Lab, m.Name, model.BeforeDestroy, model.AfterDestroy)}
	if _, declared := r.Lab.Machine(m.Name); !declared {
		remembered := r.State.DestroyHooks(m.Name)
		all.Env = remembered.Env
		for _, h := range remembered.Hooks {
			// A file that can be read decides on the hooks for every machine.
			superseded := h.Everywhere && !r.Salvaged
			if !superseded && !slices.ContainsFunc(all.Hooks, func(current state.Hook) bool { return current.Key == h.Key }) {
				all.Hooks = append(all.Hooks, r.current(h))
			}
		}
	}
	if all.Env == nil && len(all.Hooks) > 0 {
		all.Env = r.envOf(m)
	}
	return all
}

// current returns a remembered hook as the file has it now, so that one that failed can be fixed.
func (r Runner) current(h state.Hook) state.Hook {
	for _, declared := range r.Lab.Hooks {
		if declared.Key() == h.Key && declared.Event == h.Event {
			return stored(declared)
		}
	}
	return h
}

// BeforeDestroy runs a machine's before_destroy hooks, and records its after_destroy hooks as
// pending before any of it is removed.
func (r Runner) BeforeDestroy(ctx context.Context, m plan.Machine, stage func(string)) error {
	// One whose turn to boot never came has had no hook run either.
	neverStarted := m.Found.ID == "" && !m.Record.HasDisk && r.State.DestroyHooks(m.Name).UUID == ""
	if neverStarted || m.Ref().UUID == "" || m.Record.Destroying {
		return nil
	}
	all, byEvent := r.destroyHooks(m), map[model.HookEvent][]state.Hook{}
	for _, h := range all.Hooks {
		byEvent[h.Event] = append(byEvent[h.Event], h)
	}
	if err := r.runAll(ctx, m, byEvent[model.BeforeDestroy], all.Env, stage); err != nil {
		return fmt.Errorf("%w\n  The machine stays. The next `mctl destroy` runs the hook again; --no-hooks goes without it.", err)
	}
	all.Hooks = byEvent[model.AfterDestroy]
	return r.State.SavePendingHooks(all)
}

// RunPending runs the after_destroy hooks of every machine that is not among those left, whether it
// went in this run or an earlier one.
func (r Runner) RunPending(ctx context.Context, left map[string]plan.Machine) error {
	all, err := r.State.PendingHooks()
	if err != nil {
		return err
	}
	pending := map[string][]state.DestroyHooks{} // several machines may have had one name
	for _, hooks := range all {
		if left[hooks.Machine].Ref().UUID != hooks.UUID {
			pending[hooks.Machine] = append(pending[hooks.Machine], hooks)
		}
	}
	phase := tasks.Phase{Name: "after_destroy", Goal: "done", Machines: slices.Sorted(maps.Keys(pending)), Emit: r.Emit}
	if err := phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) (err error) {
		for _, hooks := range pending[name] {
			err = errors.Join(err, r.runPending(ctx, hooks, stage))
		}
		return err
	}).Err(); err != nil {
		return fmt.Errorf("%w\n  The next `mctl destroy` runs what has not passed; --no-hooks forgets it.", err)
	}
	return nil
}

func (r Runner) runPending(ctx context.Context, pending state.DestroyHooks, stage func(string)) error {
	for _, h := range slices.Clone(pending.Hooks) {
		stage("hook " + h.Name)
		passed, err := r.run(ctx, r.current(h), pending.Machine, pending.Env)
		if passed {
			pending.Hooks = slices.DeleteFunc(pending.Hooks, func(other state.Hook) bool { return other == h })
			err = r.State.SavePendingHooks(pending)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ForgetPending drops the pending hooks of machines, or with none of all.
func (r Runner) ForgetPending(machines []string) error {
	if len(machines) == 0 {
		return r.State.ForgetPendingHooks()
	}
	all, err := r.State.PendingHooks()
	for _, pending := range all {
		if slices.Contains(machines, pending.Machine) {
			pending.Hooks = nil
			err = errors.Join(err, r.State.SavePendingHooks(pending))
		}
	}
	return err
}
