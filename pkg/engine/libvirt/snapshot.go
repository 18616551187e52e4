package libvirt

import (
	"context"
	"fmt"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

func (l lab) Pause(ctx context.Context, m state.Machine) error   { return l.hv.Pause(ctx, m.UUID) }
func (l lab) Unpause(ctx context.Context, m state.Machine) error { return l.hv.Unpause(ctx, m.UUID) }

func (l lab) CannotSnapshot(ctx context.Context, m state.Machine, s model.State) (string, error) {
	platform, err := l.engine.getPlatform(ctx)
	if err != nil {
		return "", err
	}
	return l.hv.CannotSnapshot(ctx, platform, m, s)
}

// CheckRoom matters because QEMU does not give back the room that a failed snapshot has taken.
func (l lab) CheckRoom(ctx context.Context, active []state.Machine) error {
	var need model.Size
	for _, m := range active {
		used, _ := l.hv.MemoryInUse(ctx, m) // what is not known is no reason to refuse
		need += used
	}
	if _, err := l.hv.CheckSpace(ctx, l.owner.Storage, need); lacksSpace(err) {
		return fmt.Errorf("the pool's disk is too full for the %s of the guests' memory: %w", need, err)
	}
	return nil
}

func (l lab) TakeSnapshot(ctx context.Context, s engine.Snapshot) error {
	err := l.hv.TakeSnapshot(ctx, s.Machine.UUID, s)
	if err == nil {
		return nil
	}
	if _, full := l.hv.CheckSpace(ctx, l.owner.Storage, model.MiB); lacksSpace(full) {
		return fmt.Errorf("%w\n  The disk is full: %w\n  What was written stays in the machine's disk until its next snapshot reuses it, or the machine is destroyed.", err, full)
	}
	return err
}

func (l lab) Snapshots(ctx context.Context, m state.Machine) ([]engine.Snapshot, error) {
	return l.hv.Snapshots(ctx, m.UUID)
}

func (lab) CannotRevert(context.Context, state.Machine, engine.Snapshot) (string, error) {
	return "", nil
}

func (l lab) Revert(ctx context.Context, m state.Machine, s engine.Snapshot) error {
	if err := l.hv.Revert(ctx, m.UUID, s); err != nil || s.Memory {
		return err
	}
	return l.disconnect(ctx, m.Name)
}

func (l lab) DeleteSnapshot(ctx context.Context, m state.Machine, id string) error {
	return l.hv.DeleteSnapshot(ctx, m.UUID, id)
}

func (lab) SavesMemory() bool { return true }
