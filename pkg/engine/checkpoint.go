package engine

import (
	"context"

	"mctl/pkg/model"
)

// A Checkpointer is a Lab whose machines can be kept beyond its life, and be the start of another lab's.
type Checkpointer interface {
	Pauser
	// CheckpointFit says what a checkpoint of these machines, which need not exist, would be like.
	CheckpointFit(ctx context.Context, machines []model.Spec) (Fit, error)
	// CheckCheckpointRoom fails if a checkpoint of these running machines is known not to leave room in the storage.
	CheckCheckpointRoom(ctx context.Context, c Checkpoint, machines []model.Spec) error
	// AddToCheckpoint copies a paused machine's disks into a checkpoint, and its memory if that is to have
	// any. The machine stays paused. The copies rest on the checkpoint that the machine rests on, if any.
	AddToCheckpoint(ctx context.Context, c Checkpoint, m model.Spec) error
	// StopAdding ends what an AddToCheckpoint that failed or was cut off has left running.
	StopAdding(ctx context.Context, m model.Spec) error
	// Seal returns a digest that changes when a part of a checkpoint is removed, cut short or, if it
	// is a disk, written to. It also returns the room that the checkpoint takes.
	Seal(ctx context.Context, id string) (seal string, size int64, err error)
	// Restore is Create for a new machine that begins as its namesake in a checkpoint: paused if that has
	// memory, and else off. The spec has the hardware and MACs of then. No disk is copied, and nothing
	// that the machine does reaches the checkpoint. Labs take turns at restoring the same machine.
	Restore(ctx context.Context, c Checkpoint, spec Spec) error
}

// A Checkpoint is a whole lab at one moment.
type Checkpoint struct {
	ID     string `json:"id"` // CheckpointIDLength hexadecimal digits
	Memory bool   `json:"memory"`
}

// CheckpointIDLength is that of every checkpoint's id.
const CheckpointIDLength = 20

// A Fit says what an engine's checkpoints of some machines depend on.
type Fit struct {
	// Host is a digest of all that saved machines depend on beside their own settings.
	Host string
	// NoMemory says why their memory cannot be saved, or nothing.
	NoMemory string
}

// A CheckpointCopy is what an engine has of a checkpoint, whole or not.
type CheckpointCopy struct {
	ID   string
	Size int64
	// UsedBy names the machines, and the later checkpoints, that rest on it.
	UsedBy []string
	// Remove does not look again whether it is in use.
	Remove func(context.Context) error
}
