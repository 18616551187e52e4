package fabric

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/relay"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// bridged wires a lab with libvirt's networks: the system backend, and the
// remote one, which reaches its guests through a jump.
type bridged struct {
	hv      *hypervisor.Hypervisor
	owner   hypervisor.Owner
	runtime string
}

func (b bridged) Refusals(file *machinefile.Lab, _ hypervisor.Platform) []string {
	var refusals []string
	for _, m := range file.Machines {
		for _, port := range m.Ports {
			if port.Protocol == machinefile.UDP && b.hv.Address().Backend == hypervisor.Remote {
				refusals = append(refusals, fmt.Sprintf("%s: port %s: SSH cannot carry UDP", m.Name, port))
			}
		}
	}
	return refusals
}

func (b bridged) manage(m *state.Machine, nic state.NIC, _ hypervisor.Platform) {
	m.MAC, m.IP = nic.MAC, nic.Address.Addr()
}

func (b bridged) survey(ctx context.Context) (survey, error) {
	s := survey{lab: b.owner.ID, bridges: map[string]string{}, own: map[string]netip.Prefix{}, foreign: map[string]hypervisor.Network{}}
	networks, err := b.hv.Networks(ctx)
	if err != nil {
		return s, err
	}
	routes, err := b.hv.Routes(ctx)
	if err != nil {
		return s, err
	}
	interfaces, err := b.hv.Interfaces(ctx)
	if err != nil {
		return s, err
	}
	for _, name := range interfaces {
		s.bridges[name] = "an interface of the host"
	}
	var ownBridges []string
	for _, n := range networks {
		if n.Owner.ID == b.owner.ID {
			if n.Active && len(n.Subnets) > 0 {
				s.own[n.LabName], ownBridges = n.Subnets[0], append(ownBridges, n.Bridge)
				delete(s.bridges, n.Bridge)
			}
			continue
		}
		s.foreign[n.Name] = n
		holder := "libvirt's network " + n.Name
		if n.Owner.ID != "" {
			holder += ", of the lab in " + n.Owner.Path
		}
		if len(n.Subnets) > 0 { // else it only borrows its bridge
			s.bridges[n.Bridge] = holder
		}
		for _, subnet := range n.Subnets {
			s.claims = append(s.claims, claim{subnet, holder, n.Active})
		}
	}
	s.claims = append(s.claims, routeClaims(routes, ownBridges)...)
	return s, nil
}

func routeClaims(routes []hypervisor.Route, except []string) []claim {
	var claims []claim
	for _, r := range routes {
		// Anything wider is a default route, whole or in halves.
		if r.Subnet.Bits() >= 8 && !slices.Contains(except, r.Interface) {
			claims = append(claims, claim{r.Subnet, "the host's route over " + r.Interface, r.Subnet.Bits() >= 24 || (r.OnLink && r.Subnet.Bits() >= 16)})
		}
	}
	return claims
}

func (b bridged) Build(ctx context.Context, layout Layout) error {
	for _, network := range layout.Networks {
		if !ours(network.Mode) {
			continue
		}
		spec := hypervisor.NetworkSpec{Network: network, Owner: b.owner}
		named := map[string]bool{}
		for _, m := range layout.Machines {
			member := hypervisor.Member{MAC: m.MAC, IP: m.IP}
			if network.Name != management {
				i := slices.IndexFunc(m.NICs, func(nic state.NIC) bool { return nic.Network == network.Name })
				if i < 0 {
					continue
				}
				member = hypervisor.Member{MAC: m.NICs[i].MAC, IP: m.NICs[i].Address.Addr(), Names: Names(m, network.Domain)}
			}
			// libvirt refuses a name twice, which a machine that is left over can cause.
			member.Names = slices.DeleteFunc(member.Names, func(name string) bool {
				defer func() { named[name] = true }()
				return named[name]
			})
			// A stopped machine may still have its address from before the network moved.
			if network.CIDR.Contains(member.IP) {
				spec.Members = append(spec.Members, member)
			}
		}
		if err := b.hv.EnsureNetwork(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

func (bridged) Rest(context.Context) error { return nil }

func (b bridged) Keep(ctx context.Context, keep []state.Network) error {
	networks, err := b.hv.Networks(ctx)
	if err != nil {
		return err
	}
	for _, n := range networks {
		if _, kept := find(keep, n.LabName); n.Owner.ID == b.owner.ID && !kept {
			err = errors.Join(err, b.hv.RemoveNetwork(ctx, n.Owner, n.LabName))
		}
	}
	return err
}

func (b bridged) Interfaces(networks []state.Network, m state.Machine) []hypervisor.Interface {
	interfaces := []hypervisor.Interface{{MAC: m.MAC, Network: b.owner.Name(management)}}
	for _, nic := range m.NICs {
		i := hypervisor.Interface{MAC: nic.MAC}
		switch network, _ := find(networks, nic.Network); network.Mode {
		case machinefile.ModeBridge:
			i.Bridge = network.Bridge
		case machinefile.ModeExternal:
			i.Network = network.External
		default:
			i.Network = b.owner.Name(nic.Network)
		}
		interfaces = append(interfaces, i)
	}
	return interfaces
}

func (b bridged) forwarder(machine string) string { return b.owner.ID + "-" + token(machine) }

// token stands for a name in a socket's path.
func token(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x", sum[:5])
}

func (b bridged) Connect(ctx context.Context, m *state.Machine) error {
	if len(m.Ports) == 0 {
		return b.Disconnect(ctx, m.Name)
	}
	label := fmt.Sprintf("machine %s of the lab in %s", m.Name, b.owner.Path)
	return relay.EnsureForwarder(ctx, b.runtime, b.forwarder(m.Name), label, Ports(*m), m.IP, b.hv.Address().Jump.Command())
}

func (b bridged) DeadHelper(m state.Machine) string {
	if len(m.Ports) == 0 || b.Holds(m.Name) {
		return ""
	}
	return "its ports are closed, because their forwarder has ended"
}

func (b bridged) Disconnect(ctx context.Context, machine string) error {
	return relay.Stop(ctx, b.runtime, b.forwarder(machine))
}

func (b bridged) Holds(machine string) bool { return relay.Running(b.runtime, b.forwarder(machine)) }

func (b bridged) Route(m state.Machine) ssh.Endpoint {
	return ssh.Endpoint{Host: m.IP.String(), Port: int(guestSSHPort(m)), Jump: b.hv.Address().Jump}
}

func (b bridged) dial(ctx context.Context, m state.Machine) (net.Conn, error) {
	// A fresh SYN is quicker than the kernel's ever later repeats of the first.
	patience := 500 * time.Millisecond
	if b.hv.Address().Backend == hypervisor.Remote {
		patience = 5 * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := b.hv.DialTCP(ctx, b.Route(m).Address())
	if failed, ok := errors.AsType[*os.SyscallError](err); ok {
		err = failed.Err
	} else if errors.Is(err, context.DeadlineExceeded) || os.IsTimeout(err) {
		err = ssh.ErrNoAnswer
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.IP, err)
	}
	return conn, nil
}
