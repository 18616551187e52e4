package engine

import (
	"context"
	"io"
	"net"
	"time"

	"mctl/pkg/ipam"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/usage"
)

// As returns a lab as one of the optional interfaces, or the refusal of the feature that needs it.
func As[Optional any](lab Lab, feature string) (Optional, error) {
	optional, has := lab.(Optional)
	if !has {
		return optional, usage.Errorf("this backend has no %s", feature)
	}
	return optional, nil
}

// A Suspender is a Lab that can save a machine's memory to disk.
type Suspender interface {
	// Suspend saves the memory, ends the machine's process and frees its ports. Start resumes it.
	Suspend(ctx context.Context, m state.Machine) error
}

// A Pauser is a Lab that can hold its guests still.
type Pauser interface {
	// Pause stops a running guest's CPUs. Unpause undoes that, and starts no machine that is off.
	Pause(ctx context.Context, m state.Machine) error
	Unpause(ctx context.Context, m state.Machine) error
}

// A Snapshotter is a Lab that can save machines and put them back.
type Snapshotter interface {
	Pauser
	// SavesMemory reports whether a snapshot can have a machine's memory beside its disks.
	SavesMemory() bool
	// CannotSnapshot says why a machine in that state cannot be saved, or nothing.
	CannotSnapshot(ctx context.Context, m state.Machine, s model.State) (why string, err error)
	// CheckRoom fails if the memory of these active machines is known not to fit into the storage.
	CheckRoom(ctx context.Context, active []state.Machine) error
	// TakeSnapshot saves the disks of the snapshot's machine and, if the snapshot is to have it, its memory.
	TakeSnapshot(ctx context.Context, s Snapshot) error
	// Snapshots returns a machine's snapshots, oldest first.
	Snapshots(ctx context.Context, m state.Machine) ([]Snapshot, error)
	// CannotRevert says why a machine cannot go back to a snapshot, or nothing.
	CannotRevert(ctx context.Context, m state.Machine, s Snapshot) (why string, err error)
	// Revert puts a machine back to a snapshot: paused if that has memory, and else off.
	Revert(ctx context.Context, m state.Machine, s Snapshot) error
	DeleteSnapshot(ctx context.Context, m state.Machine, id string) error
}

// A Snapshot is one machine's part of a saved moment. Its JSON form is a stored format.
type Snapshot struct {
	Format int `json:"format"`
	// ID is shared by the parts that were taken together. It is what the engine goes by, so that
	// a new snapshot can be complete before it replaces one of the same Name.
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	Taken  time.Time `json:"taken"`
	Memory bool      `json:"memory"`
	// Boot says that the machine ran and its memory was not saved, so that a restore boots it.
	Boot bool `json:"boot,omitempty"`
	// Pushed says that it is on the stack of push and pop.
	Pushed  bool          `json:"pushed,omitempty"`
	Machine state.Machine `json:"machine"`
}

// A Cloner is a Lab that can start new machines warm.
type Cloner interface {
	// Template returns the one for a new machine, which need not exist yet, or why it can have
	// none. The recipe stands for all that is done inside the template's guest.
	Template(ctx context.Context, m state.Machine, recipe string) (t Template, whyNot string, err error)
}

// A Template is the saved memory and disk of a booted guest. It has a mailbox: a small disk through
// which that guest says that it can be saved, and each clone gets the script with its identity.
type Template interface {
	// Guests reaches the template's own machine.
	Guests
	Name() string
	// Machine returns the record of that machine.
	Machine() state.Machine
	// Complete reports whether the template can be cloned.
	Complete(ctx context.Context) (bool, error)
	// Lock waits until no other process of the user works on the template. Boot, Save and Remove need it.
	Lock(ctx context.Context) (unlock func(), err error)
	// Boot starts the machine, which ends with stop, or when mctl does.
	Boot(ctx context.Context, seed map[string][]byte) (stop func(), err error)
	ReadMailbox(ctx context.Context) ([]byte, error)
	// Save ends the machine, and makes the template complete.
	Save(ctx context.Context) error
	Remove(ctx context.Context) error
	// Clone starts a machine that Create has just made from where the template was saved. It does
	// not depend on the template afterwards.
	Clone(ctx context.Context, spec Spec, mailbox []byte) error
	// UndoClone powers the clone off and discards its root disk, so that it can boot cold.
	UndoClone(ctx context.Context, m state.Machine) error
}

// How a guest finds its mailbox, and how large that is.
const (
	MailboxSerial = "mctl-mailbox"
	MailboxSize   = 512 << 10
)

// An Exporter is a Lab that can give out a machine's root disk.
type Exporter interface {
	// StartCopy boots a copy of a stopped machine, with only its root disk and on no network. The
	// copy is a machine of the lab with that record's name and UUID, and only DialCopy reaches it.
	StartCopy(ctx context.Context, source string, copied state.Machine) error
	DialCopy(ctx context.Context, copied state.Machine) (net.Conn, error)
	// Export writes a stopped machine's root disk as a qcow2 file that stands alone, and reports
	// its progress under label.
	Export(ctx context.Context, m state.Machine, to io.WriterAt, label string) error
}

// A Consoler is a Lab whose machines have a serial port.
type Consoler interface {
	// Console joins in and out to that port, until the machine stops or ctx ends.
	Console(ctx context.Context, m state.Machine, in io.Reader, out io.Writer) error
}

// A Faulter is a Lab that can spoil the traffic between its machines, from outside their guests.
type Faulter interface {
	// SetFaults makes the links between the running machines of the layout as the faults have them, on
	// every network. The way from the client to each guest stays. A kind of fault that the backend
	// lacks is a usage.Error, and nothing is changed then. RemoveNetworks removes all that it has made.
	SetFaults(ctx context.Context, layout ipam.Layout, faults []model.Fault) error
}

// An ImageFinder is an Engine with images of its own. Its labs are Executors.
type ImageFinder interface {
	// FindImage returns the digest of the image with that name, which also serves as the records'
	// Image.Base. Unless it is offline, it may have the engine download the image.
	FindImage(ctx context.Context, name string, kind model.Kind, offline bool) (digest string, err error)
	// CannotBoot says why the engine cannot use an image of the store, or nothing.
	CannotBoot(image state.Image) string
}

// An Executor is a Lab that has a way into its guests beside SSH.
type Executor interface {
	// Execute feeds a script to root's shell in a running guest, and returns what that has printed. It
	// may run the script more than once. A status other than zero is an *ssh.ExitError.
	Execute(ctx context.Context, m state.Machine, script string) (output string, err error)
}

// A Placer is a Lab that may spread over the members of a cluster.
type Placer interface {
	// Place returns the Member for each new machine by its name, or why the machines do not fit. It creates nothing.
	Place(ctx context.Context, p Placement) (map[string]string, error)
}

// A Placement has the machines that are about to take or to give back memory.
type Placement struct {
	New, Starting, Stopping []state.Machine
	Overcommit              bool
}
