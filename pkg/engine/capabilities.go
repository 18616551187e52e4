package engine

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"

	"mctl/pkg/fault"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/usage"
)

// Capabilities are all that some engines can do and others cannot. A field is nil where the
// backend lacks the feature, or needs no such step.
type Capabilities struct {
	// Suspend saves a machine's memory, ends its process and frees its ports. Start resumes it.
	Suspend func(ctx context.Context, m model.Spec) error
	// Console joins in and out to a machine's serial port, until the machine stops or ctx ends.
	Console func(ctx context.Context, m model.Spec, in io.Reader, out io.Writer) error
	// Execute feeds a script to root's shell in a running guest, without SSH, and returns what that has
	// printed. It may run the script more than once. A status other than zero is an *ssh.ExitError.
	Execute func(ctx context.Context, m model.Spec, script string) (output string, err error)
	// ForgetHostKeys takes the private host keys out of the seed of a guest that has stored them, where
	// others can read that seed. Create leaves them out from then on.
	ForgetHostKeys func(ctx context.Context, m model.Spec) error
	// EndStuckStart gives a machine that is Starting some time to finish, and then powers it off.
	// An engine without it lists no machine as Starting.
	EndStuckStart func(ctx context.Context, m model.Spec) (ended bool, err error)
	// AddressesInUse returns some among which a running guest's are, if it has taken others than its own
	// on the management network.
	AddressesInUse func(ctx context.Context, m model.Spec) ([]netip.Addr, error)
	// Place chooses a member of a cluster for each new machine, or says why the machines do not fit.
	// It returns their Private data by their names, and creates nothing.
	Place func(ctx context.Context, p Placement) (map[string]json.RawMessage, error)

	// SetFaults makes the links between the running machines as the faults have them, on every network
	// and from outside the guests. The way from the client to each guest stays. A kind of fault that the
	// backend lacks is a usage.Error, and nothing is changed then. RemoveNetworks removes all that it has made.
	SetFaults func(ctx context.Context, lab model.Topology, faults []fault.Fault) error
	// CheckFault returns that usage.Error for a kind that SetFaults lacks. It does no I/O.
	CheckFault func(kind fault.Kind) error
	// LimitDisks bounds what each disk of a running or paused machine reads and writes in a second, until
	// the machine is off. Zero lifts the limit. It does nothing to a machine that is off.
	LimitDisks func(ctx context.Context, m model.Spec, rate model.Size) error
	// SeparateNetworks says that a lab's networks are not on the host, so that several labs can have the same addresses.
	SeparateNetworks bool
	// RelayHost offers just these services to the guests whose Connection is Relayed, from a process on the
	// client. The networks have to run. RemoveNetworks ends that process.
	RelayHost func(ctx context.Context, lab model.Topology, services network.HostServices) error
	// StopNetworks ends the processes that carry the networks while machines run.
	StopNetworks func(ctx context.Context) error

	// FindImage returns the digest of one of the engine's own images, which also serves as its Image.Base.
	// The name is the machinefile's. Unless it is offline, it may have the engine download the image.
	FindImage func(ctx context.Context, name string, kind model.Kind, offline bool) (digest string, err error)
	// CheckImage fails, with a clause, if the engine cannot boot an image of mctl's store.
	CheckImage func(image model.Image) error
	// PrefersUEFI says that the host may have no BIOS, so that UEFI is the default for new machines.
	PrefersUEFI bool

	Snapshotter Snapshotter
	// SnapshotMemory says that a snapshot can have a machine's memory beside its disks.
	SnapshotMemory bool
	// CheckSnapshot fails if one of the machines cannot be saved as it is now, or if they would not fit.
	CheckSnapshot func(ctx context.Context, machines []model.Spec) error
	// CheckRevert fails if a machine cannot go back to a snapshot.
	CheckRevert func(ctx context.Context, m model.Spec, s Snapshot) error

	Saver    Saver
	Cloner   Cloner
	Copier   Copier
	Exporter Exporter
	Mover    Mover
}

// Unsupported returns the refusal of a feature whose capability the backend lacks.
func Unsupported(feature string) error { return usage.Errorf("this backend has no %s", feature) }

// A Copier starts a machine's root disk without changing it.
type Copier interface {
	// StartCopy boots a copy of a stopped machine, with only its root disk and on no network. The
	// copy is a machine of the lab with that spec's name and UUID, and only DialCopy reaches it.
	StartCopy(ctx context.Context, source string, copied model.Spec) error
	DialCopy(ctx context.Context, copied model.Spec) (net.Conn, error)
}

// An Exporter gives out a machine's root disk.
type Exporter interface {
	Copier
	// Export writes a stopped machine's root disk as a qcow2 file that stands alone, and reports
	// its progress under label.
	Export(ctx context.Context, m model.Spec, to io.WriterAt, label string) error
}

// A Placement has the machines that are about to take or to give back memory.
type Placement struct {
	New, Starting, Stopping []model.Spec
	Overcommit              bool
}
