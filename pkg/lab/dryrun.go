package lab

import (
	"cmp"
	"context"
	"slices"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/state"
)

// An Intent is what an up would do to one machine. Its JSON form is a contract.
type Intent struct {
	Name    string        `json:"name"`
	Action  plan.Action   `json:"action"`
	Steps   []string      `json:"steps"`
	Changes []plan.Change `json:"changes"`
}

// DryRun says what Up would do. It changes nothing and takes no lock.
func DryRun(ctx context.Context, f Folder, o UpOptions) ([]Intent, error) {
	named, targets, err := checkUp(ctx, f, o)
	if err != nil {
		return nil, err
	}
	// Only the engine can say whether its checkpoints are sound, so it is started if need be.
	mode := Read
	if o.Cache == CacheEverything || slices.ContainsFunc(f.File.Steps, func(s machinefile.Step) bool { return s.Cache != nil }) {
		mode = Examine
	}
	l, err := open(ctx, f, mode)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	l.warnOfLeftovers()
	in := plan.Input{Targets: targets, Due: o.Provision.Due}
	if o.Recreate != nil {
		in.Recreate = named
	} else if !o.Provision.Again && len(o.Provision.With) == 0 {
		l.tellEdits(ctx, targets)
	}
	if !o.NoProvision {
		in.Steps, _ = o.Provision.Steps(l.File) // checkUp has checked the choice
	}
	p := l.planToShow(ctx, in)
	if why := p.Refusal(); why != nil {
		l.Emit.Warn("%v", why)
	} else if err := l.previewCache(ctx, p, targets, o); err != nil {
		l.Emit.Notice("the cache cannot be looked up: %v", err)
	}
	intents := []Intent{}
	for _, d := range p.Targets {
		if l.restoring() {
			d.Action = plan.Restore
			d.Steps = slices.DeleteFunc(d.Steps, func(step string) bool { return slices.Contains(l.cache.Restored(), step) })
		}
		intents = append(intents, Intent{d.Name, d.Action, append([]string{}, d.Steps...), append([]plan.Change{}, d.Changes...)})
	}
	return intents, l.Backend().CheckPorts(state.Specs(p.Starting(l.File)), state.Specs(p.Stopping()))
}

// previewCache makes the choice of a checkpoint as an up would, and tells it.
func (l *lab) previewCache(ctx context.Context, p plan.Plan, targets []string, o UpOptions) (err error) {
	if l.cache, err = l.newCache(targets, o); err != nil || !l.cacheApplies(p) {
		return err
	}
	l.cache.ReadOnly = true
	l.Record.Backend.Pool = cmp.Or(l.Record.Backend.Pool, l.File.Pool())
	defer l.cache.Release()
	d := draft{Plan: p, overcommit: true, offline: true, emit: func(event.Event) {}}
	if d.host, err = l.Engine.Host(ctx); err != nil {
		return err
	}
	if err := l.fillDraft(ctx, &d); err != nil {
		return err
	}
	if err := l.beginCache(ctx, d); err != nil {
		return err
	}
	host, err := l.Backend().Survey(ctx, l.File.Networks)
	if err != nil {
		return err
	}
	if _, _, err = l.chooseCheckpoint(ctx, d, host); err == nil {
		l.cache.Tell()
	}
	return err
}
