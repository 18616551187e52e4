// Package cache works out the key of a new lab after its boot and after each cached step. With those
// it finds the checkpoints that the lab may begin at, and says under which key a later one is saved.
//
// An up looks the lab up (LookUp), has the planner choose among the Candidates (Hold), and tells
// the chain when the lab has Booted and which steps it has Passed.
package cache

import (
	"cmp"
	"context"
	"slices"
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
	// Again restores no step, but only the booted lab.
	Again bool
	// ReadOnly changes nothing in the store, as for a dry run.
	ReadOnly bool
	// Rejected are the checkpoints that earlier plans of this run have tried.
	Rejected []*Rejection
}

// A Chain is the keys of one new lab, each of which includes the one before it. The zero Chain is
// that of a lab which is not cached: it finds nothing, and saves nothing.
type Chain struct {
	request Request
	layers  []layer
	// passed is how many of the layers the lab has.
	passed int
	// passedOver says why checkpoints that match are of no use to this lab, by their ids.
	passedOver map[string]string
	from       *saved.Held // nil unless the lab is restored
	// Once the lab has booted, these are the digest of the first layer's inputs, and the files of the two-way folders.
	digestAtBoot string
	sharedAtBoot inputs.Set
}

// A layer is the booted lab, or one of the unbroken run of cached steps from the first.
type layer struct {
	saved.Layer
	maxAge  time.Duration
	inputs  inputs.Set
	sources func(context.Context) (inputs.Sources, error)
}

func (l layer) name() string { return cmp.Or(l.Step, "the booted lab") }

// LookUp works out a lab's keys. What cannot be cached is a warning.
func LookUp(ctx context.Context, r Request) *Chain {
	c := &Chain{request: r, passedOver: map[string]string{}}
	for _, rejected := range r.Rejected {
		c.passedOver[rejected.ID] = rejected.reason()
	}
	booted := layer{maxAge: machinefile.DefaultMaxAge, sources: r.bootSources}
	if len(r.Steps) > 0 && r.Steps[0].Cache != nil {
		booted.maxAge = r.Steps[0].Cache.MaxAge
	}
	if !c.addLayer(ctx, booted) {
		return c
	}
	for i, s := range r.Steps {
		if s.Cache == nil && r.Everything && s.Run != machinefile.RunAlways {
			s.Cache = &machinefile.Cache{MaxAge: machinefile.DefaultMaxAge}
		}
		if s.Cache == nil {
			WarnOfGap(r.Emit, r.Steps[i:])
			if i > 0 && s.Parallel && r.Steps[i-1].Kind.InGuests {
				r.Emit.Warn("no checkpoint is saved after step %s, because step %s runs beside it and is not cached", r.Steps[i-1].Name, s.Name)
			}
			break
		}
		sources := func(ctx context.Context) (inputs.Sources, error) { return r.KeySources(ctx, s) }
		if !c.addLayer(ctx, layer{Layer: saved.Layer{Step: s.Name}, maxAge: s.Cache.MaxAge, sources: sources}) {
			break
		}
	}
	return c
}

// WarnOfGap says so if one of the steps asks for the cache in vain, because the first does not.
func WarnOfGap(emit event.Sink, steps []machinefile.Step) {
	if i := slices.IndexFunc(steps, func(s machinefile.Step) bool { return s.Cache != nil }); i > 0 {
		emit.Warn("step %s is not cached, because step %s before it is not", steps[i].Name, steps[0].Name)
	}
}

func (c *Chain) addLayer(ctx context.Context, l layer) bool {
	var err error
	if l.inputs, err = c.read(ctx, l.sources); err != nil {
		if ctx.Err() == nil {
			c.request.Emit.Warn("%s is not cached: %v", l.name(), err)
		}
		return false
	}
	l.Key = l.inputs.Digest()
	if len(c.layers) > 0 {
		l.Key = inputs.Digest(c.layers[len(c.layers)-1].Key, l.Key)
	}
	c.layers = append(c.layers, l)
	return true
}

func (c *Chain) read(ctx context.Context, sources func(context.Context) (inputs.Sources, error)) (inputs.Set, error) {
	from, err := sources(ctx)
	if err != nil {
		return inputs.Set{}, err
	}
	return c.request.Reader.Read(ctx, from)
}

// Keyed returns the points at which the lab has a key: an empty name for the boot, and then the cached steps.
func (c *Chain) Keyed() (names []string) {
	for _, l := range c.layers {
		names = append(names, l.Step)
	}
	return names
}

// inCommon returns how many of its layers, from the first, a checkpoint has in common with the lab.
func (c *Chain) inCommon(other saved.Lab) (n int) {
	for n < min(len(other.Layers), len(c.layers)) && other.Layers[n].Key == c.layers[n].Key {
		n++
	}
	return n
}
