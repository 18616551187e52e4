package lab

import (
	"context"
	"slices"
	"time"

	"mctl/pkg/cache"
	"mctl/pkg/engine"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/saved"
	"mctl/pkg/state"
)

// A CacheUse says what an up does with the cache.
type CacheUse int

// The uses of the cache.
const (
	CacheAsInFile   CacheUse = iota // for the steps that ask for it
	CacheEverything                 // for every step, and for the booted lab
	CacheNothing
)

// cacheableSteps returns the steps of a plan as they count for the cache.
func cacheableSteps(p plan.Plan, o UpOptions) []machinefile.Step {
	if len(o.Provision.With) > 0 {
		return nil
	}
	return o.Provision.Apply(p.Steps())
}

// usesCache reports whether an up asks for the cache, and makes a whole lab from nothing on networks of its own.
func (l *Lab) usesCache(p plan.Plan, o UpOptions) bool {
	isNew := map[string]bool{}
	for _, d := range p.Targets {
		isNew[d.Name] = d.IsNew()
	}
	if o.Cache == CacheNothing || slices.ContainsFunc(l.InOrder(), func(m plan.Machine) bool { return (m.Made() || m.Lost != nil) && !isNew[m.Name] }) {
		return false
	}
	if steps := cacheableSteps(p, o); o.Cache != CacheEverything && (len(steps) == 0 || steps[0].Cache == nil) {
		cache.WarnOfGap(l.Emit, steps)
		return false
	}
	if slices.ContainsFunc(l.File.Machines, func(m machinefile.Machine) bool { return m.Autostart && !isNew[m.Name] }) {
		l.Emit.Notice("the cache is not used for a part of a lab")
		return false
	}
	for _, n := range l.File.Networks {
		if !n.Mode.Managed() {
			l.Emit.Notice("the cache is not used, because copies of the lab would have the same MACs on network %s, which is not its own", n.Name)
			return false
		}
	}
	return true
}

// lookUp works out the keys of the lab that a draft makes.
func (l *Lab) lookUp(ctx context.Context, d draft) (*cache.Chain, error) {
	if !d.cached {
		return new(cache.Chain), nil
	}
	r := cache.Request{
		Project: l.project(), Reader: l.history().Reader, Engine: l.EngineLab(), Emit: l.Emit,
		Site: l.Record.Site, Machines: d.request.Machines, Steps: cacheableSteps(d.Plan, d.options),
		Everything: d.options.Cache == CacheEverything, Again: d.options.Provision.Again, ReadOnly: d.dryRun, Rejected: d.rejected,
	}
	r.Site.Pool = l.File.Pool() // the record has it only once the storage is open
	saver := r.Engine.Capabilities().Saver
	if saver == nil {
		return nil, engine.Unsupported("cache")
	}
	var err error
	if r.Store, err = saved.Open(l.Getenv); err != nil {
		return nil, err
	}
	if r.Compatibility, err = saver.HostCompatibility(ctx, state.Specs(r.Machines)); err != nil {
		return nil, err
	}
	return cache.LookUp(ctx, r), nil
}

// checkInputs reports whether the lab is whole, and still what its key says after a step or the boot.
func (r *run) checkInputs(ctx context.Context, step string) bool {
	return len(r.ready) == len(r.targets) && r.cache.Passed(ctx, step)
}

// save saves the checkpoint after a step or the boot. The lab does not depend on that.
func (r *run) save(ctx context.Context, step string) error {
	r.lapped = time.Now()
	if !r.checkInputs(ctx, step) {
		return nil
	}
	defer r.lap("checkpoint")
	store, draft := r.cache.Draft()
	failed, err := r.saveLab(ctx, store, draft)
	if failed {
		r.cache.Stop()
	}
	return err
}
