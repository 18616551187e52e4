package enginetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/guest/guesttest"
	"mctl/pkg/model"
)

// savedSize is the room that a machine takes in a checkpoint.
const savedSize = int64(model.MiB)

func (lab) CheckpointFit(_ context.Context, machines []model.Spec) (fit engine.Fit, _ error) {
	if slices.ContainsFunc(machines, func(m model.Spec) bool { return m.Firmware == model.UEFI }) {
		fit.NoMemory = "a machine has UEFI"
	}
	return fit, nil
}

func (l lab) CheckCheckpointRoom(ctx context.Context, _ engine.Checkpoint, _ []model.Spec) error {
	return l.e.change(ctx, "find room", func() error { return nil })
}

func (l lab) AddToCheckpoint(ctx context.Context, c engine.Checkpoint, record model.Spec) error {
	return l.on(ctx, "checkpoint", record, func(m *machine) error {
		if m.State != model.Paused {
			return errors.New("it is not paused")
		}
		saved := part{c.ID, m.Name, rootDisk}
		l.e.saved[saved], l.e.under[saved] = maps.Clone(l.e.disks[l.part(m.Name, rootDisk)]), record.Checkpoint
		return nil
	})
}

func (lab) StopAdding(ctx context.Context, _ model.Spec) error { return ctx.Err() }

func (l lab) Seal(ctx context.Context, id string) (seal string, size int64, _ error) {
	var machines []string
	l.e.locked(func() {
		for p := range l.e.saved {
			if p.lab == id {
				machines, size = append(machines, p.machine), size+savedSize
			}
		}
	})
	slices.Sort(machines)
	return fmt.Sprint(machines), size, ctx.Err()
}

func (l lab) Restore(ctx context.Context, c engine.Checkpoint, spec engine.Spec) error {
	if err := l.Create(ctx, spec); err != nil {
		return err
	}
	return l.on(ctx, "restore", spec.Machine, func(m *machine) error {
		files, root := l.e.saved[part{c.ID, m.Name, rootDisk}], l.part(m.Name, rootDisk)
		if files == nil {
			return errors.New("the checkpoint does not have it")
		}
		l.e.disks[root], l.e.under[root] = maps.Clone(files), c.ID
		if c.Memory {
			m.become(model.Paused)
		}
		return nil
	})
}

// Checkpoints implements engine.Engine.
func (e *Memory) Checkpoints(ctx context.Context) ([]engine.CheckpointCopy, error) {
	copies := map[string]engine.CheckpointCopy{}
	e.locked(func() {
		for p := range e.saved {
			c := engine.CheckpointCopy{ID: p.lab, Size: copies[p.lab].Size + savedSize, Remove: func(ctx context.Context) error {
				return e.change(ctx, "remove checkpoint", func() error {
					maps.DeleteFunc(e.saved, func(other part, _ guesttest.Files) bool { return other.lab == p.lab })
					maps.DeleteFunc(e.under, func(other part, _ string) bool { return other.lab == p.lab })
					return nil
				})
			}}
			for user, id := range e.under {
				if id == p.lab {
					c.UsedBy = append(c.UsedBy, user.machine)
				}
			}
			copies[p.lab] = c
		}
	})
	return slices.Collect(maps.Values(copies)), ctx.Err()
}

// DamageCheckpoints takes the machines of that name out of every checkpoint.
func (e *Memory) DamageCheckpoints(name string) {
	e.locked(func() { maps.DeleteFunc(e.saved, func(p part, _ guesttest.Files) bool { return p.machine == name }) })
}

// WriteInCheckpoints replaces a file in the saved root disks of the machines of that name. The seal does not show that.
func (e *Memory) WriteInCheckpoints(name, path, content string) {
	e.locked(func() {
		for p, files := range e.saved {
			if p.machine == name {
				files[path] = content
			}
		}
	})
}
