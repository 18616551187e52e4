package lab

import (
	"context"
	"slices"

	"mctl/pkg/checkpoint"
	"mctl/pkg/engine"
	"mctl/pkg/ipam"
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

// newCache returns the cache as an up of a new lab would use it, or nil if that asks for none.
func (l *lab) newCache(targets []string, o UpOptions) (*checkpoint.Cache, error) {
	c := &checkpoint.Cache{Reader: l.reader(), Emit: l.Emit, Everything: o.Cache == CacheEverything, Again: o.Provision.Again}
	if !o.NoProvision && len(o.Provision.With) == 0 {
		steps, _ := o.Provision.Steps(l.File) // checkUp has checked the choice
		c.Steps = only(steps, func(s machinefile.Step) bool {
			return slices.ContainsFunc(s.Hosts, func(name string) bool { return slices.Contains(targets, name) })
		})
	}
	if o.Cache == CacheNothing {
		return nil, nil
	}
	if !c.Wanted() {
		if len(l.Machines) == 0 {
			c.WarnOfGap(0)
		}
		return nil, nil
	}
	var err error
	c.Store, err = saved.Open(l.Getenv)
	return c, err
}

// beginCache works out the keys of the lab that a draft makes. It drops the cache if that is of no use to the run.
func (l *lab) beginCache(ctx context.Context, d draft) (err error) {
	if !l.cacheApplies(d.Plan) {
		l.cache = nil
		return nil
	}
	if l.cache.Engine = l.Backend(); l.cache.Engine.Capabilities().Saver == nil {
		err = engine.Unsupported("cache")
		return err
	}
	start := checkpoint.Start{Machines: d.request.Machines, Backend: l.Record.Backend}
	start.Backend.Pool = l.File.Pool() // the record has it only once the storage is open
	if start.Compatibility, err = l.cache.Engine.Capabilities().Saver.HostCompatibility(ctx, state.Specs(start.Machines)); err == nil {
		l.cache.Begin(ctx, start)
	}
	return err
}

// cacheApplies reports whether a plan makes a whole lab from nothing, on networks of its own.
func (l *lab) cacheApplies(p plan.Plan) bool {
	isNew := map[string]bool{}
	for _, d := range p.Targets {
		isNew[d.Name] = d.IsNew()
	}
	if l.cache == nil || slices.ContainsFunc(l.InOrder(), func(m plan.Machine) bool { return (m.Made() || m.Lost != nil) && !isNew[m.Name] }) {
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

// chooseCheckpoint returns the lab's layout as in the checkpoint that the cache then holds, if it finds one.
func (l *lab) chooseCheckpoint(ctx context.Context, d draft, host ipam.Host) (layout ipam.Layout, found bool, err error) {
	if l.cache == nil {
		return layout, false, nil
	}
	err = l.cache.Choose(ctx, func(candidate saved.Lab) (why error) {
		layout, why = candidate.LayOut(d.request, host)
		return why
	})
	return layout, l.restoring(), err
}

func (l *lab) restoring() bool { return l.cache != nil && l.cache.From != nil }
