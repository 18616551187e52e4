// Package cache finds the checkpoints that a new lab may begin at, and says what a later one depends on.
//
// The lab's settings lead to candidates. Each has a record of the files and variables that its steps
// read, and it is a hit if all those are still as they were. An up looks the lab up (LookUp), has the
// planner choose among the Candidates (Hold), and tells the chain when the lab has Booted, what each
// step Did, and which it has Passed. docs/dev/cache.md has the whole method.
package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/saved"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

// A Request is a new lab as it is about to be made.
type Request struct {
	step.Project
	Reader *inputs.Reader
	Store  saved.Store
	Engine engine.Lab
	Emit   event.Sink

	Site          state.Site
	Compatibility engine.HostCompatibility
	Machines      []state.Machine
	// Steps are those that the run is to take. Everything treats each as cached, and the booted lab too.
	Steps      []machinefile.Step
	Everything bool
	// Again restores no step, but only the booted lab. The steps replace their checkpoints.
	Again bool
	// ReadOnly changes nothing in the store, as for a dry run.
	ReadOnly bool
	// Rejected are the checkpoints that earlier plans of this run have tried.
	Rejected []*Rejection

	Locations Locations
}

// A Chain is the layers of one new lab, each of which rests on the one before it. The zero Chain is
// that of a lab which is not cached: it finds nothing, and saves nothing.
type Chain struct {
	request Request
	layers  []layer
	// passed is how many of the layers the lab has.
	passed int
	// stored has the checkpoints as the store listed them, and records and verdicts what is known of each by its id.
	stored   []saved.Lab
	records  map[string]*records
	verdicts map[string]verdict
	// parcels are those of them that only a location has.
	parcels map[string]*saved.Parcel
	// passedOver says why checkpoints that match are of no use to this lab, by their ids. inUse has
	// those of them that are sound, and whose addresses another lab has.
	passedOver map[string]string
	inUse      map[string]bool
	from       *saved.Held // nil unless the lab is restored

	lookedUp time.Time
	// sent has the files that the guests got in their one-way folders, and mounted those that they can write to in place.
	sent    sentFiles
	mounted inputs.Set
	// disksOnly says that the checkpoint which is due is to have no memory.
	disksOnly bool

	mu    sync.Mutex
	taken inputs.Recording // from shared folders, since the last layer
}

// A layer is the booted lab, or one of the unbroken run of cached steps from the first.
type layer struct {
	saved.Layer
	// record has what is stated now, and once the lab has the layer all that it was made from.
	record
	cache  machinefile.Cache
	stated func(context.Context) (step.Inputs, error)
	// recorded is set for a step that records what it reads, and result once it has run.
	recorded *inputs.Context
	result   inputs.Result
}

func (l layer) name() string { return cmp.Or(l.Step, "the booted lab") }

// CachedSteps returns the unbroken run of cached steps from the first.
func CachedSteps(steps []machinefile.Step, everything bool) (cached []machinefile.Step) {
	for _, s := range steps {
		if s.Cache == nil && everything && s.Run != machinefile.RunAlways {
			s.Cache = &machinefile.Cache{MaxAge: machinefile.DefaultMaxAge}
		}
		if s.Cache == nil {
			break
		}
		cached = append(cached, s)
	}
	return cached
}

// LookUp compares a lab with the checkpoints. What cannot be cached is a warning.
func LookUp(ctx context.Context, r Request) *Chain {
	c := &Chain{
		request: r, lookedUp: time.Now(),
		records: map[string]*records{}, verdicts: map[string]verdict{}, passedOver: map[string]string{}, inUse: map[string]bool{},
	}
	for _, rejected := range r.Rejected {
		c.passedOver[rejected.ID] = rejected.reason()
	}
	var err error
	if c.stored, err = r.Store.List(); err != nil {
		r.Emit.Warn("the cache cannot be read: %v", err)
	}
	// Loading a checkpoint's records tells the reader which files it need not open.
	if i := slices.IndexFunc(c.stored, func(other saved.Lab) bool { return other.Name == r.File.Name && other.Usable() }); i >= 0 {
		c.recordsOf(c.stored[i])
	}
	c.addLayers(ctx)
	c.judgeCandidates(ctx)
	c.askLocation(ctx)
	return c
}

func (c *Chain) addLayers(ctx context.Context) {
	r := c.request
	cached := CachedSteps(r.Steps, r.Everything)
	booted := layer{cache: machinefile.Cache{MaxAge: machinefile.DefaultMaxAge}, stated: r.bootInputs}
	if len(cached) > 0 {
		booted.cache.MaxAge = cached[0].Cache.MaxAge
	}
	if !c.addLayer(ctx, booted) {
		return
	}
	for _, s := range cached {
		stated := func(ctx context.Context) (step.Inputs, error) { return r.KeyInputs(ctx, s) }
		if !c.addLayer(ctx, layer{Layer: saved.Layer{Step: s.Name}, cache: *s.Cache, stated: stated}) {
			return
		}
	}
	n := len(cached)
	WarnOfGap(r.Emit, r.Steps[n:])
	if n > 0 && n < len(r.Steps) && r.Steps[n].Parallel && r.Steps[n-1].Kind.InGuests {
		r.Emit.Warn("no checkpoint is saved after step %s, because step %s runs beside it and is not cached", r.Steps[n-1].Name, r.Steps[n].Name)
	}
}

// WarnOfGap says so if one of the steps asks for the cache in vain, because the first does not.
func WarnOfGap(emit event.Sink, steps []machinefile.Step) {
	if i := slices.IndexFunc(steps, func(s machinefile.Step) bool { return s.Cache != nil }); i > 0 {
		emit.Warn("step %s is not cached, because step %s before it is not", steps[i].Name, steps[0].Name)
	}
}

func (c *Chain) addLayer(ctx context.Context, l layer) bool {
	var err error
	if l.Inputs, l.recorded, err = c.read(ctx, l); err != nil {
		if ctx.Err() == nil {
			c.request.Emit.Warn("%s is not cached: %v", l.name(), err)
		}
		return false
	}
	l.Settings = inputs.Set{Settings: l.Inputs.Settings}.Digest()
	if len(c.layers) > 0 {
		l.Settings = inputs.Digest(c.layers[len(c.layers)-1].Settings, l.Settings)
	}
	c.layers = append(c.layers, l)
	return true
}

// read returns what a layer states, as it is now.
func (c *Chain) read(ctx context.Context, l layer) (inputs.Set, *inputs.Context, error) {
	in, err := l.stated(ctx)
	if err != nil {
		return inputs.Set{}, nil, err
	}
	set, err := c.request.Reader.Read(ctx, in.Sources)
	return set, in.Recorded, err
}

// Keyed returns the points at which the lab can be saved: an empty name for the boot, and then the cached steps.
func (c *Chain) Keyed() (names []string) {
	for _, l := range c.layers {
		names = append(names, l.Step)
	}
	return names
}

// inCommon returns for how many of its layers, from the first, a checkpoint has the lab's settings.
func (c *Chain) inCommon(other saved.Lab) (n int) {
	for n < min(len(other.Layers), len(c.layers)) && other.Layers[n].Settings == c.layers[n].Settings {
		n++
	}
	return n
}

// Outputs returns what the layers that the lab has have written on the host.
func (c *Chain) Outputs() (all inputs.Outputs) {
	for _, l := range c.layers[:c.passed] {
		all = all.Then(l.Outputs)
	}
	return all
}
