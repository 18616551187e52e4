package libvirt

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/model"
)

// spareRoom is what a checkpoint leaves of the storage, so that the guests can go on writing.
const spareRoom = 256 * model.MiB

func (l lab) CheckpointFit(ctx context.Context, machines []model.Spec) (fit engine.Fit, err error) {
	platform, err := l.engine.getPlatform(ctx)
	if err != nil {
		return fit, err
	}
	for _, m := range machines {
		if why := whyNoMemory(m, platform); why != "" {
			fit.NoMemory = m.Name + ": " + why
		}
	}
	// The plainest machine shows how this mctl lays out hardware on this host.
	digest, err := l.hv.MemoryDigest(ctx, model.Spec{}, platform)
	fit.Host = fmt.Sprintf("%x", digest)
	return fit, err
}

func (l lab) CheckCheckpointRoom(ctx context.Context, c engine.Checkpoint, machines []model.Spec) error {
	pool, err := l.pool(ctx)
	if err != nil {
		return err
	}
	var disks []string
	var memory model.Size
	for _, m := range machines {
		for _, disk := range hypervisor.Disks(m) {
			disks = append(disks, l.volume(m, disk.Part))
		}
		if c.Memory {
			used, _ := l.hv.MemoryInUse(ctx, m) // what is not known is no reason to refuse
			memory += used
		}
	}
	written, err := pool.Size(ctx, disks...)
	if err != nil {
		return err
	}
	if _, err := l.hv.CheckSpace(ctx, l.owner.Storage, memory+written+spareRoom); lacksSpace(err) {
		return fmt.Errorf("the disk is too full for up to %s more: %w", memory+written, err)
	}
	return nil
}

// AddToCheckpoint saves the memory last, because QEMU lets go of the disks after that until the guest goes on.
func (l lab) AddToCheckpoint(ctx context.Context, c engine.Checkpoint, m model.Spec) error {
	pool, err := l.pool(ctx)
	if err != nil {
		return err
	}
	for _, disk := range hypervisor.Disks(m) {
		if err := pool.Checkpoint(c.ID).CopyDisk(ctx, m, disk, backing(pool, m, disk, m.Checkpoint)); err != nil {
			return err
		}
	}
	if !c.Memory {
		return nil
	}
	return pool.Checkpoint(c.ID).SaveMemory(ctx, m)
}

func (l lab) StopAdding(ctx context.Context, m model.Spec) error { return l.hv.StopCopies(ctx, m) }

func (l lab) Seal(ctx context.Context, id string) (string, int64, error) {
	pool, err := l.pool(ctx)
	if err != nil {
		return "", 0, err
	}
	return pool.Checkpoint(id).Seal(ctx)
}

func (l lab) Restore(ctx context.Context, c engine.Checkpoint, spec engine.Spec) error {
	domain, err := l.domainSpec(ctx, spec)
	if err != nil {
		return err
	}
	if err := l.hv.Define(ctx, domain); err != nil {
		return err
	}
	if err := l.makeVolumes(ctx, domain.Pool, spec, c.ID); err != nil || !c.Memory {
		return err
	}
	return domain.Pool.Checkpoint(c.ID).RestoreMemory(ctx, domain)
}

// Checkpoints implements engine.Engine.
func (e *Engine) Checkpoints(ctx context.Context) (copies []engine.CheckpointCopy, err error) {
	volumes, err := e.hv.AllVolumes(ctx)
	for _, v := range volumes { // those of one checkpoint come together
		id, found := hypervisor.CheckpointOf(v.Name)
		if !found {
			continue
		}
		if len(copies) == 0 || copies[len(copies)-1].ID != id {
			copies = append(copies, engine.CheckpointCopy{ID: id, Remove: v.Pool.Checkpoint(id).Remove})
		}
		c := &copies[len(copies)-1]
		c.Size += v.Size
		c.UsedBy = append(c.UsedBy, v.Users...)
		slices.Sort(c.UsedBy)
		c.UsedBy = slices.Compact(c.UsedBy)
	}
	return copies, err
}
