package lab

import (
	"context"
	"errors"
	"slices"

	"mctl/pkg/boot"
	"mctl/pkg/cache"
	"mctl/pkg/saved"
	"mctl/pkg/state"
	"mctl/pkg/step/hook"
	"mctl/pkg/tasks"
)

// restore makes the lab from its checkpoint, and takes it to ready. Every guest is back before the
// first goes on, and the machines count as made all together.
func (r *run) restore(ctx context.Context) error {
	from := r.cache.Held()
	if err := r.folder.Create(); err != nil {
		return err
	}
	r.countAsDone(ctx, from.Layers[1:])
	if err := r.phase.Load(ctx, from); ctx.Err() != nil || errors.As(err, new(*hook.Error)) {
		return errors.Join(ctx.Err(), err)
	} else if err != nil {
		return r.notLoaded(err)
	}
	var records []state.Machine
	byName := map[string]*boot.Machine{}
	for _, m := range r.phase.Machines {
		records, byName[m.Record.Name] = append(records, m.Record), m
	}
	if err := r.countAsMade(records, true); err != nil {
		return err
	}
	if err := (tasks.Phase{Machines: r.targets}).Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		return r.EngineLab().Unpause(ctx, byName[name].Record.Spec)
	}).Err(); err != nil {
		return err
	}
	r.lap("restore")
	roster := r.phase.RunRestored(ctx, from)
	for _, o := range roster.Outcomes() {
		// A guest that has answered has its own key.
		if o.Err != nil && ctx.Err() == nil && !isHeldUp(o.Err) && byName[o.Machine].Record.MayHaveSavedKey {
			return r.notLoaded(o.Err)
		}
	}
	if err := r.afterBoot(ctx, roster, r.targets, true); err != nil {
		return err
	}
	err := r.booted(ctx, roster)
	if len(r.ready) > 0 {
		r.stepsDone = len(from.Layers) - 1
	}
	return err
}

// countAsDone gives the machines' records what had run in the guests when they were saved: those steps,
// and the after_ready hooks.
func (r *run) countAsDone(ctx context.Context, steps []saved.Layer) {
	for _, m := range r.phase.Machines {
		m.Record.HooksDone = r.phase.Hooks.InGuestAfterReady(m.Record.Name)
	}
	for _, s := range r.File.Steps {
		if !slices.ContainsFunc(steps, func(l saved.Layer) bool { return l.Step == s.Name }) {
			continue
		}
		inputs := r.history().Record(ctx, s)
		for _, m := range r.phase.Machines {
			if slices.Contains(s.Hosts, m.Record.Name) {
				m.Record.Pass(s.Key(m.Record.Name), inputs)
			}
		}
	}
}

func (r *run) notLoaded(why error) error {
	rejection := &cache.Rejection{ID: r.cache.Held().ID, Why: why, NotLoaded: true}
	r.Emit.Notice("%v", rejection)
	return rejection
}

// discardRestored makes the machines of a restore count as never made, so that a plan removes them.
func (l *Lab) discardRestored(ctx context.Context) error {
	if err := l.countAsMade(l.Layout().Machines, false); err != nil {
		return err
	}
	return l.askEngine(ctx)
}

// countAsMade saves the records as made or not. If it is cut off, none counts as made.
func (l *Lab) countAsMade(records []state.Machine, made bool) error {
	l.Record.HalfRestored = true
	err := l.SaveRecord()
	for _, m := range records {
		m.HasDisk = made
		if err == nil {
			err = l.State.SaveMachine(m)
		}
	}
	if err != nil {
		return err
	}
	l.Record.HalfRestored = false
	return l.SaveRecord()
}
