// Package prune finds and removes the labs that nobody will come back to: those whose folder is gone,
// whose --ttl is over, or whose test was killed. When in doubt, it keeps a lab.
package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// An Orphan is a lab of this user's, made from this host, that is no longer in
// its folder, has outlived its --ttl or belongs to a test that was killed. Its JSON form is a contract.
type Orphan struct {
	Lab      string `json:"lab"`
	ID       string `json:"id"`
	URI      string `json:"uri"`
	Path     string `json:"path"`
	Instance string `json:"instance,omitempty"`
	// Expired says why a lab that is still in its folder is to go.
	Expired  string   `json:"expired,omitempty"`
	Machines []string `json:"machines"`
	Running  []string `json:"running"`
	// Kept says why the lab is not to be removed.
	Kept    string `json:"kept,omitempty"`
	Removed bool   `json:"removed"`

	found *foundLab
}

// A Pruner has all that a prune needs.
type Pruner struct {
	Engines []engine.Engine
	List    List
	// Home is the user's home folder, where a lab that has moved is looked for.
	Home string
	// Folders, if there are any, limit the prune to the labs that were there. They are absolute.
	Folders []string
	// Destroy removes a lab that still has its records.
	Destroy func(context.Context, Expired) error
	Emit    event.Sink
}

// Run removes the orphans, and returns all that it found. It removes none unless agree, which
// is shown them first, says yes.
func (p Pruner) Run(ctx context.Context, agree func([]Orphan) (bool, error)) ([]Orphan, error) {
	p.Folders = slices.Clone(p.Folders)
	for i, folder := range p.Folders {
		p.Folders[i] = resolved(filepath.Clean(folder))
	}
	orphans, err := p.find(ctx)
	if err != nil {
		return nil, err
	}
	for _, folder := range p.Folders {
		if !slices.ContainsFunc(orphans, func(orphan Orphan) bool { return orphan.Path == folder }) {
			return nil, usage.Errorf("no lab of yours has gone from %s: `mctl prune --dry-run` lists those that have, and `mctl destroy` removes one that is still in its folder", folder)
		}
	}
	if yes, err := agree(orphans); !yes || err != nil {
		return orphans, err
	}

	// All is judged again: a folder may have come back while the question stood.
	now, err := p.find(ctx)
	for _, orphan := range now {
		i := slices.IndexFunc(orphans, func(then Orphan) bool { return then.ID == orphan.ID && then.URI == orphan.URI })
		if i < 0 || orphans[i].Kept != "" || orphan.Kept != "" {
			continue
		}
		remove := p.removeFromEngine
		if orphan.Expired != "" {
			remove = p.removeExpired
		}
		switch failure := remove(ctx, orphan); {
		case failure == nil:
			orphans[i].Removed = true
		case errors.Is(failure, errInUse):
			orphans[i].Kept = failure.Error()
			p.Emit.Notice("the lab of %s stays: %v", orphan.Path, failure)
		default:
			orphans[i].Kept = "its removal failed"
			err = errors.Join(err, fmt.Errorf("removing the lab of %s: %w", orphan.Path, failure))
		}
	}
	return orphans, err
}

// find returns the orphans, in the order of their folders.
func (p Pruner) find(ctx context.Context) ([]Orphan, error) {
	orphans := []Orphan{}
	search := &search{emit: p.Emit, limit: searchLimit}
	for _, e := range p.Engines {
		labs, err := findLabs(ctx, e)
		if err != nil {
			return nil, err
		}
		for _, lab := range labs {
			if orphan, is := p.judge(ctx, lab, search); is {
				orphan.URI = e.Info().URI
				orphans = append(orphans, orphan)
			}
		}
	}
	slices.SortFunc(orphans, func(a, b Orphan) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.ID, b.ID)) })
	return orphans, ctx.Err()
}

// A foundLab is what an engine has of one lab.
type foundLab struct {
	engine   engine.Engine
	labels   []engine.Label // the machines' first
	machines map[string]engine.Machine
}

// findLabs returns an engine's labs by their ids.
func findLabs(ctx context.Context, e engine.Engine) (map[string]*foundLab, error) {
	machines, err := e.Machines(ctx, func(engine.Label) bool { return true })
	if err != nil {
		return nil, err
	}
	labs := map[string]*foundLab{}
	add := func(label engine.Label) *foundLab {
		if labs[label.ID] == nil {
			labs[label.ID] = &foundLab{engine: e, machines: map[string]engine.Machine{}}
		}
		lab := labs[label.ID]
		if !slices.Contains(lab.labels, label) {
			lab.labels = append(lab.labels, label)
		}
		return lab
	}
	for _, m := range machines {
		add(m.Label).machines[m.Name] = m
	}
	labels, err := e.NetworkLabels(ctx)
	for _, label := range labels {
		add(label)
	}
	return labs, err
}

// orphanOf describes the lab as an orphan of that folder.
func (l *foundLab) orphanOf(folder string) Orphan {
	label, names := l.labels[0], append([]string{}, slices.Sorted(maps.Keys(l.machines))...)
	running := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return l.machines[name].State != model.Running })
	return Orphan{Lab: label.Slug, ID: label.ID, Path: folder, Instance: label.Instance, Machines: names, Running: running, found: l}
}

// removeFromEngine takes away a lab that has no records. Its networks go last, so that a prune that is cut off
// can find it again.
func (p Pruner) removeFromEngine(ctx context.Context, o Orphan) error {
	e, label := o.found.engine, o.found.labels[0]
	parts, err := engine.FindParts(ctx, e, label, p.Emit)
	if err != nil {
		return err
	}
	names := slices.AppendSeq(slices.Clone(o.Machines), maps.Keys(parts))
	slices.Sort(names)
	if err := (tasks.Phase{Machines: slices.Compact(names)}).Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		return e.Lab(label).Remove(ctx, model.Spec{Name: name, UUID: o.found.machines[name].ID}, parts[name].Parts)
	}).Err(); err != nil {
		return err
	}
	if err := e.Lab(label).RemoveNetworks(ctx); err != nil {
		return err
	}
	p.List.remove(o.ID)
	return nil
}
