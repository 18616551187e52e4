package saved

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// A Draft is a running lab that is to be saved.
type Draft struct {
	// Name, Layers, Synced and Expires go into the manifest as they are.
	Name    string
	Layers  []Layer
	Synced  string
	Expires time.Time
	Memory  bool
	// Inputs are kept beside the manifest, to explain a later miss.
	Inputs []byte

	State    state.Dir
	Record   state.Lab
	Machines []state.Machine
	// RestsOn is the saved lab that the machines were restored from, if any.
	RestsOn *Lab
	// PassOver has the ids of saved labs that are of no use to this one, although their key may be the same.
	PassOver []string
}

// Save saves a lab. It returns nil if the store has one with the same key, or another process is
// saving one. fill has the engine add the machines. After an error, Collect removes what there is.
func (s Store) Save(ctx context.Context, e engine.Checkpointer, d Draft, fill func(engine.Checkpoint) error) (*Lab, error) {
	lab := Lab{
		Format: format, Checkpoint: engine.Checkpoint{ID: s.newID(), Memory: d.Memory},
		Name: d.Name, Layers: d.Layers, Synced: d.Synced, Expires: d.Expires, Digests: map[string]string{},
		Backend: d.Record.Backend, MACSeed: cmp.Or(d.Record.MACSeed, d.Record.ID), Networks: d.Record.Networks,
	}
	for _, m := range d.Machines {
		lab.Machines = append(lab.Machines, state.Machine{Spec: model.Spec{Name: m.Name, UUID: m.Identity(), MAC: m.MAC, IP: m.IP, NICs: m.NICs}})
	}
	if d.RestsOn != nil {
		maps.Copy(lab.Digests, d.RestsOn.Digests)
	}

	lock, err := s.begin(ctx, lab, d.PassOver)
	if lock == nil {
		return nil, err
	}
	defer lock.Close()
	if err := e.CheckCheckpointRoom(ctx, lab.Checkpoint, state.Specs(d.Machines)); err != nil {
		return nil, err
	}
	if err := fill(lab.Checkpoint); err != nil {
		return nil, err
	}
	if lab.Digests[lab.ID], lab.Size, err = e.Seal(ctx, lab.ID); err != nil {
		return nil, err
	}
	if size := model.Size(lab.Size); size > s.Limit {
		return nil, fmt.Errorf("it takes %s, and the whole cache may take %s: raise MCTL_CACHE_SIZE", size, s.Limit)
	}
	if err := s.complete(lab, d.Inputs, d.State); err != nil {
		return nil, fmt.Errorf("writing to %s: %w", s.root, err)
	}
	return &lab, nil
}
