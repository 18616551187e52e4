package libvirt

import (
	"context"
	"net"

	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/ipam"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A wiring is all that differs between the backends' networking. Its exported methods are those of engine.Lab.
type wiring interface {
	Survey(ctx context.Context, declared []machinefile.Network) (ipam.Host, error)
	EnsureNetworks(ctx context.Context, layout ipam.Layout) error
	StopNetworks(ctx context.Context) error
	RemoveNetworks(ctx context.Context, keep ...state.Network) error
	Connect(ctx context.Context, m *state.Machine) error
	Endpoint(m state.Machine) ssh.Endpoint
	Dial(ctx context.Context, m state.Machine) (net.Conn, error)
	DeadHelper(m state.Machine) string
	SetFaults(ctx context.Context, layout ipam.Layout, faults []model.Fault) error

	// refusals names all that the file asks for and the backend cannot do.
	refusals(file *machinefile.Lab, platform hypervisor.Platform) []string
	// interfaces returns a machine's NICs for its domain, the first one included.
	interfaces(networks []state.Network, m state.Machine) []hypervisor.Interface
	// disconnect frees what Connect took, once the machine is off.
	disconnect(ctx context.Context, machine string) error
	// hasForwarder reports whether a process of the machine's own holds its ports.
	hasForwarder(machine string) bool
}

func (l lab) CheckPorts(starting, stopping []state.Machine) error {
	return network.CheckPorts(starting, stopping, l.hasForwarder)
}
