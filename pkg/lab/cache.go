package lab

import (
	"context"
	"slices"
	"strings"
	"time"

	"mctl/pkg/cache"
	"mctl/pkg/engine"
	"mctl/pkg/event"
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
		cache.WarnOfGap(l.tellOfCache, steps)
		return false
	}
	if slices.ContainsFunc(l.File.Machines, func(m machinefile.Machine) bool { return m.Autostart && !isNew[m.Name] }) {
		event.Sink(l.tellOfCache).Notice("the cache is not used for a part of a lab")
		return false
	}
	for _, n := range l.File.Networks {
		if !n.Mode.Managed() {
			event.Sink(l.tellOfCache).Notice("the cache is not used, because copies of the lab would have the same MACs on network %s, which is not its own", n.Name)
			return false
		}
	}
	return true
}

// tellOfCache passes on what the cache says, marked for a test's report, and keeps it for the run's log.
func (l *Lab) tellOfCache(e event.Event) {
	e.Name = event.OfCache
	l.cacheLog = append(l.cacheLog, "mctl: "+e.Message+"\n")
	l.Emit(e)
}

// logCache writes what the cache has said to the run's log. A full disk must not end the run.
func (l *Lab) logCache() {
	if len(l.cacheLog) == 0 || l.folder.Create() != nil {
		return
	}
	if log, err := l.folder.OpenLog(); err == nil {
		_, _ = log.WriteString(strings.Join(l.cacheLog, ""))
		_ = log.Close()
	}
	l.cacheLog = nil
}

// restarts returns the points at which a new lab's checkpoints have no memory. Its machines restart
// there whether or not the cache is used, so that a built lab is the same as a restored one.
func (l *Lab) restarts(ctx context.Context, p plan.Plan, o UpOptions) (points []string, _ error) {
	steps, saver := cache.CachedSteps(cacheableSteps(p, o), o.Cache == CacheEverything), l.EngineLab().Capabilities().Saver
	if (len(steps) == 0 && o.Cache != CacheEverything) || saver == nil || slices.ContainsFunc(p.Targets, func(d plan.Decision) bool { return !d.IsNew() }) {
		return nil, nil
	}
	host, err := saver.HostCompatibility(ctx, state.Specs(p.Starting(l.File)))
	if host.NoMemory != "" && o.Cache == CacheEverything {
		points = append(points, "")
	}
	for _, s := range steps {
		if s.Cache.DisksOnly || host.NoMemory != "" {
			points = append(points, s.Name)
		}
	}
	return points, err
}

// lookUp compares the lab that a draft makes with the checkpoints.
func (l *Lab) lookUp(ctx context.Context, d draft) (*cache.Chain, error) {
	if !d.cached {
		return new(cache.Chain), nil
	}
	r := cache.Request{
		Project: l.project(), Reader: l.history().Reader, Engine: l.EngineLab(), Emit: l.tellOfCache,
		Site: l.Record.Site, Machines: d.request.Machines, Steps: cacheableSteps(d.Plan, d.options),
		Everything: d.options.Cache == CacheEverything, Again: d.options.Provision.Again, ReadOnly: d.dryRun, Rejected: d.rejected,
		Locations: l.locations,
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
	_, failed, err := r.saveLab(ctx, store, draft)
	if failed {
		r.cache.Stop()
	}
	return err
}
