package saved

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/engine"
)

// A Listed is a checkpoint that a new lab can be restored from. Its JSON form is a contract.
type Listed struct {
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

// Checkpoints returns those that can be restored, the last used first.
func (s Store) Checkpoints() ([]Listed, error) {
	all, err := s.List()
	listed := []Listed{}
	for _, c := range all {
		if !c.Usable() {
			continue
		}
		one := Listed{
			ID: c.ID, Lab: c.Name, Step: c.Last().Step, Memory: c.Memory, Size: c.Size,
			Saved: c.Last().Ran, LastUsed: c.Used.UTC(), Expires: c.Expires, URI: c.Site.URI,
		}
		for _, m := range c.Machines {
			one.Machines = append(one.Machines, m.Name)
		}
		listed = append(listed, one)
	}
	return listed, err
}

// Prune collects on the engines that a request leads to and, unless that has a URI, on any other that has checkpoints.
func (s Store) Prune(ctx context.Context, connector engine.Connector, request engine.Request, all bool) (pruned []Pruned, err error) {
	engines, err := connector.OpenAll(ctx, request)
	if err != nil {
		return nil, err
	}
	defer func() { engine.CloseAll(engines) }()
	checkpoints, err := s.List()
	tried := map[string]bool{}
	for _, c := range checkpoints {
		isOpen := slices.ContainsFunc(engines, func(e engine.Engine) bool { return c.IsOn(e.Info()) && !e.Info().Idle })
		if where := c.Site.URI + " " + c.Site.Home; !isOpen && !tried[where] && c.Site.URI != "" && request.URI == "" {
			tried[where] = true
			e, failure := connector.Open(ctx, engine.Request{
				URI: c.Site.URI, Recorded: c.Site, Purpose: engine.ToRunMachines, Runtime: request.Runtime, Getenv: request.Getenv, Emit: request.Emit,
			})
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("the checkpoints on %s stay: %w", c.Site.URI, failure))
				continue
			}
			engines = append(engines, e)
		}
	}
	for _, e := range engines {
		if !e.Info().Idle {
			some, failure := s.Collect(ctx, e, all)
			pruned, err = append(pruned, some...), errors.Join(err, failure)
		}
	}
	return pruned, err
}
