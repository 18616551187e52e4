package lab

import (
	"cmp"
	"context"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

// A GlobalMachine is a machine of any lab. Its JSON form is a contract.
type GlobalMachine struct {
	Lab   string      `json:"lab"`
	Name  string      `json:"name"`
	State model.State `json:"state"`
	URI   string      `json:"uri"`
	// Client is the host on which Path is the lab's folder.
	Client   string `json:"client"`
	Path     string `json:"path"`
	Instance string `json:"instance,omitempty"`
}

// GlobalStatus returns the machines of all labs on the engine that an up would use, and on this host's others.
func GlobalStatus(ctx context.Context, o Options) ([]GlobalMachine, error) {
	engines, err := OpenAll(ctx, o, engine.ToListMachines)
	if err != nil {
		return nil, err
	}
	defer engine.CloseAll(engines)
	all := []GlobalMachine{}
	for _, e := range engines {
		machines, err := e.Machines(ctx, anyLab)
		if err != nil {
			return nil, err
		}
		for _, m := range machines {
			all = append(all, GlobalMachine{m.Label.Slug, m.Name, m.State, e.Info().URI, m.Label.Client, m.Label.Path, m.Label.Instance})
		}
	}
	slices.SortFunc(all, func(a, b GlobalMachine) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.Name, b.Name))
	})
	return all, nil
}

func anyLab(engine.Label) bool { return true }

// OpenAll lets the lab of this folder, if there is one, have its say in the choice of engines.
func OpenAll(ctx context.Context, o Options, purpose engine.Purpose) ([]engine.Engine, error) {
	request, err := o.Request(purpose)
	if err != nil {
		return nil, err
	}
	if f, err := Load(o); err == nil {
		record, _ := f.State.Lab()
		// Not the lab's rootless session: that may be another user's, whose daemon root must not start.
		request.File, request.Recorded.URI = f.File.Engines, record.Site.URI
	}
	return o.Engines.OpenAll(ctx, request)
}
