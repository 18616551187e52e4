package lab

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

// Prune removes the orphans, or of those the ones that were
// in folders, and returns all that it found. It removes none unless agree, which
// is shown them first, says yes.
func Prune(ctx context.Context, o Options, folders []string, agree func([]Orphan) (bool, error)) ([]Orphan, error) {
	s := search{Options: o, reach: 20_000} // a second or so
	for _, folder := range folders {
		s.folders = append(s.folders, resolved(filepath.Clean(o.Abs(folder))))
	}
	engines, err := OpenAll(ctx, o, engine.ToListMachines)
	if err != nil {
		return nil, err
	}
	defer engine.CloseAll(engines)
	orphans, err := s.find(ctx, engines)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(orphans, func(a, b Orphan) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.ID, b.ID)) })
	for _, folder := range s.folders {
		if !slices.ContainsFunc(orphans, func(orphan Orphan) bool { return orphan.Path == folder }) {
			return nil, usage.Errorf("no lab of yours has gone from %s: `mctl prune --dry-run` lists those that have, and `mctl destroy` removes one that is still in its folder", folder)
		}
	}
	if yes, err := agree(orphans); !yes || err != nil {
		return orphans, err
	}

	// All is judged again: a folder may have come back while the question stood.
	now, err := s.find(ctx, engines)
	for _, orphan := range now {
		i := slices.IndexFunc(orphans, func(then Orphan) bool { return then.ID == orphan.ID && then.URI == orphan.URI })
		if i < 0 || orphans[i].Kept != "" || orphan.Kept != "" {
			continue
		}
		if failure := orphan.remove(ctx, o); failure != nil {
			err = errors.Join(err, fmt.Errorf("removing the lab of %s: %w", orphan.Path, failure))
		} else {
			orphans[i].Removed = true
		}
	}
	return orphans, err
}

// resolved follows the links in a path whose end need not exist.
func resolved(path string) string {
	existing := NearestFolder(path)
	target, err := filepath.EvalSymlinks(existing)
	if err != nil {
		return path
	}
	return filepath.Join(target, path[len(existing):])
}

// A search is for orphans: in the folders, or anywhere if there are none.
type search struct {
	Options
	folders []string
	reach   int // how many folders to look through for a lab that has moved
}

// A foundLab is what an engine has of one lab.
type foundLab struct {
	engine   engine.Engine
	labels   []engine.Label // the machines' first
	machines map[string]engine.Machine
}

func (s search) find(ctx context.Context, engines []engine.Engine) ([]Orphan, error) {
	orphans := []Orphan{}
	for _, e := range engines {
		labs, err := findLabs(ctx, e)
		if err != nil {
			return nil, err
		}
		for id, lab := range labs {
			label := lab.labels[0]
			expired := whyExpired(label)
			if (expired == "" && !orphaned(lab.labels)) || (len(s.folders) > 0 && !slices.Contains(s.folders, label.Path)) {
				continue
			}
			names := append([]string{}, slices.Sorted(maps.Keys(lab.machines))...)
			var kept string
			if expired == "" {
				kept = s.whyKeep(lab.labels)
			}
			orphans = append(orphans, Orphan{
				Lab: label.Slug, ID: id, URI: e.Info().URI, Path: label.Path, Instance: label.Instance, Expired: expired, Kept: kept, Machines: names, found: lab,
				Running: slices.DeleteFunc(append([]string{}, names...), func(name string) bool { return lab.machines[name].State != model.Running }),
			})
		}
	}
	return orphans, nil
}

// findLabs returns an engine's labs by their ids.
func findLabs(ctx context.Context, e engine.Engine) (map[string]*foundLab, error) {
	machines, err := e.Machines(ctx, anyLab)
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

// orphaned reports whether a lab is ours, and in none of the folders that its
// labels name. Only its own client and user can see that.
func orphaned(labels []engine.Label) bool {
	us := PlaceOf("/")
	return !slices.ContainsFunc(labels, func(o engine.Label) bool {
		return o.Client != us.Client || o.User != us.User || mayHold(o.Path, o) || mayHold(o.Seen, o)
	})
}

// whyKeep says why a lab's folder may still exist, or nothing. A folder that the user names is
// pruned, unless its lab was found elsewhere.
func (s search) whyKeep(labels []engine.Label) string {
	near := NearestFolder(labels[0].Path)
	dir, cutShort := findMoved(labels[0], s.reach, near, filepath.Dir(near), s.Getenv("HOME"))
	if dir != "" {
		return "it has moved to " + dir
	}
	if len(s.folders) > 0 {
		return ""
	}
	const advice = "; `mctl prune FOLDER` removes it all the same"
	for _, label := range labels {
		if now := PlaceOf(label.Path); now.Mount != label.Mount || now.Disk != label.Disk {
			return "its disk is not mounted on " + label.Mount + advice
		}
		// That folder may be unmounted, or have been one of several copies.
		if label.Seen != "" {
			return "it was moved or copied, and read in " + label.Seen + advice
		}
	}
	if cutShort {
		return "it may have moved, and there are too many folders to search" + advice
	}
	return ""
}

// remove takes away what the engine has of a lab. Its networks go last, so that a prune that is cut off
// can find it again.
func (l *foundLab) remove(ctx context.Context, emit event.Sink) error {
	label := l.labels[0]
	parts, err := FindParts(ctx, l.engine, label, emit)
	if err != nil {
		return err
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(l.machines)), maps.Keys(parts))
	slices.Sort(names)
	if err := (tasks.Phase{Machines: slices.Compact(names)}).Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		return l.engine.Lab(label).Remove(ctx, model.Spec{Name: name, UUID: l.machines[name].ID}, parts[name].Parts)
	}).Err(); err != nil {
		return err
	}
	return l.engine.Lab(label).RemoveNetworks(ctx)
}
