package lab

import (
	"context"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/boot"
	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/saved"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// saveLab makes a checkpoint of the lab as it is now. The lab does not depend on that, so a save that
// has failed is a warning. An error says that the guests could not be made to go on.
func (l *Lab) saveLab(ctx context.Context, store saved.Store, draft saved.Draft) (made *saved.Lab, failed bool, _ error) {
	if err := l.askEngine(ctx); err != nil {
		return nil, false, err
	}
	machines := only(l.InOrder(), plan.Machine.Made)
	draft.State, draft.Record, draft.Machines = l.State, l.Record, l.Layout().Machines
	store.Tidy(ctx, l.Engine, l.Emit)
	made, failure := store.Save(ctx, l.EngineLab(), draft, func(as engine.Source) error {
		for _, m := range machines {
			if err := m.Unreachable(); err != nil {
				return err
			}
		}
		return l.pauseForSave(ctx, state.Saving{ID: as.ID, Checkpoint: true}, machines, as.Memory)
	})
	if made != nil && !made.Temporary {
		l.Emit.Notice("saved checkpoint %s of %s", made.ID, describeSaved(*made))
	} else if failure != nil && ctx.Err() == nil {
		l.Emit.Warn("no checkpoint was saved: %v", failure)
	}
	// First, because the guests may need the room that a failed save has taken.
	store.Tidy(ctx, l.Engine, l.Emit)
	if l.Record.Saving.ID == "" {
		return made, failure != nil, ctx.Err()
	}
	cleanup, cancel := tasks.Cleanup(ctx, time.Second) // the guests must not stay paused over a Ctrl-C
	defer cancel()
	if err := l.endSave(cleanup); err != nil {
		return made, failure != nil, fmt.Errorf("letting the guests go on after a checkpoint: %w", err)
	}
	return made, failure != nil, l.refreshGuests(ctx)
}

func describeSaved(lab saved.Lab) string {
	text := "the booted lab"
	if step := lab.Last().Step; step != "" {
		text = "the lab after step " + step
	}
	if lab.Size > 0 { // some pools do not count it
		text += fmt.Sprintf(" (%s)", model.Size(lab.Size))
	}
	return text
}

// prepareTemplates finds or makes the templates of the machines that are to start warm.
func (l *Lab) prepareTemplates(ctx context.Context, phase boot.Phase) error {
	if !slices.ContainsFunc(phase.Machines, func(m *boot.Machine) bool { return m.Warm }) {
		return nil
	}
	store, err := saved.Open(l.Getenv)
	if err != nil {
		return err
	}
	made, err := phase.PrepareTemplates(ctx, saved.Templates{Store: store, Engine: l.Engine, Lab: l.EngineLab(), Site: l.Record.Site, Emit: l.Emit})
	if made {
		l.lap("template")
	}
	return err
}

// ListCheckpoints returns the user's checkpoints, the last used first. It connects to no engine.
func ListCheckpoints(o Options) ([]saved.Listed, error) {
	store, err := saved.Open(o.Getenv)
	if err != nil {
		return nil, err
	}
	return store.Checkpoints()
}

// PruneCache removes the checkpoints that are due, or all.
func PruneCache(ctx context.Context, o Options, all bool) ([]saved.Pruned, error) {
	store, request, err := openCache(o)
	if err != nil {
		return nil, err
	}
	return store.Prune(ctx, o.Engines, request, all)
}

// ForeignCheckpoints returns those on this host's engines that the user's cache has no record of.
func ForeignCheckpoints(ctx context.Context, o Options) ([]saved.Foreign, error) {
	store, request, err := openCache(o)
	if err != nil {
		return nil, err
	}
	return store.Foreign(ctx, o.Engines, request)
}

// RemoveCheckpoints removes checkpoints for good.
func RemoveCheckpoints(ctx context.Context, o Options, ids []string) ([]saved.Pruned, error) {
	store, request, err := openCache(o)
	if err != nil {
		return nil, err
	}
	return store.Discard(ctx, o.Engines, request, ids)
}

func openCache(o Options) (store saved.Store, request engine.Request, err error) {
	if store, err = saved.Open(o.Getenv); err == nil {
		request, err = o.Request(engine.ToListImages)
	}
	return store, request, err
}

// tidyCache removes the checkpoints that stayed only because these machines, which are gone, rested on them,
// or because their test was killed.
func (l *Lab) tidyCache(ctx context.Context, gone []plan.Machine, killedTest bool) {
	if slices.ContainsFunc(gone, func(m plan.Machine) bool { return killedTest || m.Record.Checkpoint != "" }) {
		l.tidySaved(ctx)
	}
}

// tidySaved removes the saved labs that are due, such as one that was not received whole.
func (l *Lab) tidySaved(ctx context.Context) {
	if store, err := saved.Open(l.Getenv); err == nil {
		store.Tidy(ctx, l.Engine, l.Emit)
	}
}
