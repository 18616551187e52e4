package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/saved"
)

// A ListedCheckpoint is one that a new lab can be restored from. Its JSON form is a contract.
type ListedCheckpoint struct {
	ID  string `json:"id"`
	Lab string `json:"lab"`
	// Step is the last that had run. It is empty for a lab that had only booted.
	Step     string    `json:"step"`
	Machines []string  `json:"machines"`
	Memory   bool      `json:"memory"`
	Size     int64     `json:"size"`
	Saved    time.Time `json:"saved"`
	LastUsed time.Time `json:"last_used"`
	Expires  time.Time `json:"expires"`
	URI      string    `json:"uri"`
}

// ListCheckpoints returns the user's checkpoints, the last used first. It connects to no engine.
func ListCheckpoints(o Options) ([]ListedCheckpoint, error) {
	store, err := saved.Open(o.Getenv)
	if err != nil {
		return nil, err
	}
	all, err := store.List()
	listed := []ListedCheckpoint{}
	for _, c := range all {
		if !c.Usable() {
			continue
		}
		one := ListedCheckpoint{
			ID: c.ID, Lab: c.Name, Step: c.Last().Step, Memory: c.Memory, Size: c.Size,
			Saved: c.Last().Ran, LastUsed: c.Used.UTC(), Expires: c.Expires, URI: c.Backend.URI,
		}
		for _, m := range c.Machines {
			one.Machines = append(one.Machines, m.Name)
		}
		listed = append(listed, one)
	}
	return listed, err
}

// PruneCache removes the checkpoints that are due, or all, from this host's engines and from any other
// that has some. With a URI it keeps to that engine.
func PruneCache(ctx context.Context, o Options, all bool) (pruned []saved.Pruned, err error) {
	store, err := saved.Open(o.Getenv)
	if err != nil {
		return nil, err
	}
	request, err := o.Request(engine.ToListImages)
	if err != nil {
		return nil, err
	}
	engines, err := o.Engines.OpenAll(ctx, request)
	if err != nil {
		return nil, err
	}
	defer func() { engine.CloseAll(engines) }()
	checkpoints, err := store.List()
	tried := map[string]bool{}
	for _, c := range checkpoints {
		isOpen := slices.ContainsFunc(engines, func(e engine.Engine) bool { return c.IsOn(e.Info()) && !e.Info().Idle })
		if where := c.Backend.URI + " " + c.Backend.Session.Data; !isOpen && !tried[where] && c.Backend.URI != "" && o.URI == "" {
			tried[where] = true
			e, failure := o.Engines.Open(ctx, engine.Request{
				URI: c.Backend.URI, Recorded: c.Backend, Purpose: engine.ToRunMachines, Runtime: request.Runtime, Getenv: o.Getenv, Emit: o.Emit,
			})
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("the checkpoints on %s stay: %w", c.Backend.URI, failure))
				continue
			}
			engines = append(engines, e)
		}
	}
	for _, e := range engines {
		if !e.Info().Idle {
			some, failure := store.Collect(ctx, e, all)
			pruned, err = append(pruned, some...), errors.Join(err, failure)
		}
	}
	return pruned, err
}
