// Package fabric connects a lab's machines: to each other, to mctl, and to
// forwarded ports. It is the one place where the backends' networking differs.
package fabric

import (
	"context"
	"net"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// management is the name of the network that every machine is on.
const management = ""

// A Fabric is one lab's networking on one backend.
type Fabric struct {
	Wiring
	runtime state.Runtime
}

// A Wiring is what a backend does for a lab's networking. Each method is safe
// to repeat.
type Wiring interface {
	// Refusals names all that the file asks for and the backend cannot do.
	Refusals(file *machinefile.Lab, platform hypervisor.Platform) []string
	// Interfaces returns a machine's NICs for its domain, the first one included.
	Interfaces(networks []state.Network, m state.Machine) []hypervisor.Interface
	// Connect opens the way to a running machine's sshd and its forwarded ports,
	// and enters the loopback ports that it took in the record.
	Connect(ctx context.Context, m *state.Machine) error
	// DeadHelper says what a running machine has lost with a helper process, or nothing.
	DeadHelper(m state.Machine) string
	// Disconnect frees what Connect took, once the machine is off.
	Disconnect(ctx context.Context, machine string) error
	// Holds reports whether the machine's own forwarding is what holds its ports
	// although it is off.
	Holds(machine string) bool
	// Route returns where a machine's sshd last was, without the keys.
	Route(m state.Machine) ssh.Endpoint
	// Build makes the networks exist and run, with these machines on them.
	Build(ctx context.Context, layout Layout) error
	// Rest stops what only running machines need.
	Rest(ctx context.Context) error
	// Keep removes the lab's networks that are not named.
	Keep(ctx context.Context, networks []state.Network) error

	// dial makes one brief attempt to reach what Route returns.
	dial(ctx context.Context, m state.Machine) (net.Conn, error)
	// survey finds what is in the way of the lab's networks.
	survey(ctx context.Context) (survey, error)
	// manage gives a machine its first NIC and its place on the management network.
	manage(m *state.Machine, nic state.NIC, platform hypervisor.Platform)
}

// A Layout is a lab's networks and every machine's place on them.
type Layout struct {
	Networks []state.Network
	Machines []state.Machine
}

// New returns the fabric of the lab that owner describes.
func New(hv *hypervisor.Hypervisor, owner hypervisor.Owner, runtime state.Runtime) Fabric {
	if hv.Address().Backend == hypervisor.Rootless {
		return Fabric{userMode{hv, owner, string(runtime)}, runtime}
	}
	return Fabric{bridged{hv, owner, string(runtime)}, runtime}
}

func find(networks []state.Network, name string) (state.Network, bool) {
	for _, n := range networks {
		if n.Name == name {
			return n, true
		}
	}
	return state.Network{}, false
}

// ours reports whether mctl makes the network, rather than joining it.
func ours(mode machinefile.Mode) bool {
	return mode != machinefile.ModeBridge && mode != machinefile.ModeExternal
}

func describe(network string) string {
	if network == management {
		return "the management network"
	}
	return "network " + network
}
