package libvirt

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/ssh"
)

const (
	// Every guest has the same place on its own user-mode network.
	userSubnet = "10.0.2.0/24"
	userIP     = "10.0.2.15"
	// socketsSince is the first QEMU whose NICs can use Unix datagram sockets.
	socketsSince = 7_002_000
	// switchMTU makes up for the offloads that QEMU has only on a tap device. Without them a guest
	// works on each frame itself, and that bounds the speed, not the switch.
	switchMTU = 65520
	loopback  = "127.0.0.1"
)

// userMode wires a lab without root. The first NIC is on QEMU's user-mode
// network, which leads out and forwards ports but hides guests from each other.
// All other networks, the management one included, are segments of the lab's
// switch: folders of Unix sockets that only their owner can open.
type userMode struct {
	engine  *Engine
	hv      *hypervisor.Hypervisor
	owner   hypervisor.Owner
	runtime string
}

func (userMode) refusals(file *machinefile.Lab, platform hypervisor.Platform) []string {
	var refusals []string
	for _, n := range file.Networks {
		switch {
		case n.Mode == model.ModeExternal:
			refusals = append(refusals, fmt.Sprintf("network %s: external networks need the system daemon", n.Name))
		case n.Mode == model.ModeBridge || n.Mode == model.ModeRoute:
			refusals = append(refusals, fmt.Sprintf("network %s: mode %s needs the system daemon", n.Name, n.Mode))
		case platform.QEMU < socketsSince:
			refusals = append(refusals, fmt.Sprintf("network %s: private networks need QEMU 7.2 or later", n.Name))
		}
	}
	if platform.QEMU < socketsSince && len(file.Machines) > 1 && slices.ContainsFunc(file.Machines, func(m machinefile.Machine) bool { return m.ManageHosts }) {
		refusals = append(refusals, "machines can reach each other only with QEMU 7.2 or later: use the system daemon, or set `manage_hosts: false` if they need not")
	}
	for _, m := range file.Machines {
		for _, port := range m.Ports {
			if !port.Host.Addr().Is4() {
				refusals = append(refusals, fmt.Sprintf("%s: port %s: QEMU forwards only from IPv4 addresses", m.Name, port))
			}
		}
	}
	return refusals
}

func (u userMode) Survey(ctx context.Context, _ []machinefile.Network) (ipam.Host, error) {
	platform, err := u.engine.getPlatform(ctx)
	if err != nil {
		return ipam.Host{}, err
	}
	routes, err := u.hv.Routes(ctx)
	// A segment harms no route of the host; it only hides one from the guests.
	claims := routeClaims(routes, nil)
	for i := range claims {
		claims[i].Firm = false
	}
	return ipam.Host{
		LabID: u.owner.ID, MaxNetworks: machinefile.MaxNICs, PrivateIP: netip.MustParseAddr(userIP), Isolated: platform.QEMU < socketsSince,
		Claims: append(claims, ipam.Claim{Subnet: netip.MustParsePrefix(userSubnet), Holder: "QEMU's user-mode network", Firm: true, InGuests: true}),
	}, err
}

func (u userMode) segments() string { return filepath.Join(u.hv.GuestSockets(), u.owner.ID+"-net") }

func (u userMode) segment(name string) string {
	return filepath.Join(u.segments(), network.Token(name))
}

func (u userMode) switchName() string { return u.owner.ID + "-switch" }

func (u userMode) EnsureNetworks(ctx context.Context, layout model.Topology) error {
	if err := u.hv.MakeGuestDir(u.segments()); err != nil {
		return err
	}
	var segments []string
	for _, network := range layout.Networks {
		segments = append(segments, u.segment(network.Name))
	}
	if err := network.EnsureSwitch(ctx, u.runtime, u.switchName(), segments); err != nil {
		return err
	}
	for _, segment := range segments {
		if err := errors.Join(u.hv.ShareWithGuests(segment), u.hv.ShareWithGuests(network.SwitchSocket(segment))); err != nil {
			return err
		}
	}
	return nil
}

func (u userMode) stopSwitch(ctx context.Context) error {
	return network.Stop(ctx, u.runtime, u.switchName())
}

func (u userMode) RemoveNetworks(ctx context.Context, keep ...model.Network) error {
	if len(keep) > 0 {
		return nil // EnsureNetworks drops a segment from the switch, and its folder is inert
	}
	if err := u.stopSwitch(ctx); err != nil {
		return err
	}
	return os.RemoveAll(u.segments())
}

func (u userMode) interfaces(_ []model.Network, m model.Spec) []hypervisor.Interface {
	interfaces := []hypervisor.Interface{{MAC: m.MAC}}
	repeats := map[string]int{}
	for _, nic := range m.NICs {
		segment, port := u.segment(nic.Network), network.PortName(network.Token(m.Name), repeats[nic.Network])
		repeats[nic.Network]++
		interfaces = append(interfaces, hypervisor.Interface{MAC: nic.MAC, Socket: filepath.Join(segment, port), Switch: network.SwitchSocket(segment), MTU: switchMTU})
	}
	return interfaces
}

// private is the Private data of a rootless machine. Its JSON form is a stored format.
type private struct {
	// Loopback has, for each port on which the guest's sshd may listen, the host's port that leads there.
	Loopback map[uint16]int `json:"loopback"`
}

func readPrivate(m model.Spec) private {
	kept := private{Loopback: map[uint16]int{}}
	_ = json.Unmarshal(m.Private, &kept) // a new machine has none
	return kept
}

func (u userMode) Connect(ctx context.Context, m *model.Spec) error {
	present, err := u.hv.UserNet(ctx, m.UUID)
	if err != nil {
		return err
	}
	m.Ports = slices.Clone(m.Ports)
	own := present.Forwards
	for i, port := range m.Ports {
		port.Auto = false // as QEMU lists it
		if at := slices.Index(own, port); at >= 0 {
			own = slices.Delete(own, at, at+1)
		} else if m.Ports[i], err = u.forward(ctx, m.UUID, m.Ports[i]); err != nil {
			return err
		}
	}
	kept := readPrivate(*m)
	for _, port := range append(slices.Clone(m.OtherSSHPorts), model.DefaultSSHPort) {
		if kept.Loopback[port], err = u.forwardSSH(ctx, m.UUID, own, port, kept.Loopback[port]); err != nil {
			return err
		}
	}
	m.Private, err = json.Marshal(kept)
	return err
}

// forward has QEMU hold a declared port, and returns it with its number on the host.
func (u userMode) forward(ctx context.Context, id string, port model.Port) (_ model.Port, err error) {
	for tries := 1; ; tries++ {
		if port, err = network.Pick(port); err != nil {
			return port, err
		}
		if err = u.hv.Forward(ctx, id, port); !errors.Is(err, hypervisor.ErrPortTaken) {
			return port, err
		}
		if !port.Auto || tries == network.PickTries {
			return port, errors.Join(err, network.CheckFree(port))
		}
	}
}

func (u userMode) DeadHelper(m model.Spec) string {
	if len(m.NICs) == 0 || network.Running(u.runtime, u.switchName()) {
		return ""
	}
	return "it cannot reach other machines, because the lab's switch has ended"
}

// forwardSSH returns the loopback port that leads to a port of the guest. Unless there is such a
// forward, it takes the port that the machine had, and moves on if that is taken.
func (u userMode) forwardSSH(ctx context.Context, id string, present []model.Port, guest uint16, had int) (port int, err error) {
	for _, forward := range present {
		if forward.Guest == guest && forward.Protocol == model.TCP {
			return int(forward.Host.Port()), nil
		}
	}
	port = had
	for range 10 {
		if port == 0 {
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(loopback)})
			if err != nil {
				return 0, err
			}
			port = int(netip.MustParseAddrPort(listener.Addr().String()).Port())
			_ = listener.Close()
		}
		host := netip.AddrPortFrom(netip.MustParseAddr(loopback), uint16(port))
		err = u.hv.Forward(ctx, id, model.Port{Host: host, Guest: guest, Protocol: model.TCP})
		if !errors.Is(err, hypervisor.ErrPortTaken) {
			break
		}
		port = 0
	}
	return port, err
}

func (userMode) Connection(m model.Spec) engine.Connection {
	return engine.Connection{SSH: ssh.Endpoint{Host: loopback, Port: readPrivate(m).Loopback[m.GuestSSHPort()]}, Loopback: netip.MustParseAddr(userLoopback)}
}

func (u userMode) Dial(ctx context.Context, m model.Spec) (net.Conn, error) {
	return dialForward(ctx, u.hv, m, u.Connection(m).SSH.Address())
}

// dialForward returns once the guest has spoken. QEMU accepts a connection whether or
// not the guest does, and repeats a lost SYN only after seconds; but giving up
// on an sshd that is merely slow would make it begin again. So QEMU is asked
// which of the two it is.
func dialForward(ctx context.Context, hv *hypervisor.Hypervisor, m model.Spec, address string) (net.Conn, error) {
	conn, err := hv.DialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	greeted := peekedConn{conn, bufio.NewReader(conn)}
	for started := time.Now(); ; {
		_ = conn.SetReadDeadline(time.Now().Add(700 * time.Millisecond))
		if _, err = greeted.reader.Peek(1); err == nil {
			return greeted, conn.SetReadDeadline(time.Time{})
		}
		why := errors.New("connection refused")
		if os.IsTimeout(err) {
			why = ssh.ErrNoAnswer
			present, _ := hv.UserNet(ctx, m.UUID)
			if time.Since(started) < patienceWith(present, m.GuestSSHPort()) {
				continue
			}
			if present.Pending == 0 && slices.Contains(present.Answered, m.GuestSSHPort()) {
				why = ssh.ErrNoGreeting
			}
		}
		_ = conn.Close()
		return nil, fmt.Errorf("%s: %w", address, why)
	}
}

// patienceWith returns how long a connection that has not been greeted is worth waiting for.
//
// QEMU goes on offering a connection for over a minute after mctl has given it up. If those
// reach a guest's new sshd at more than one a second, OpenSSH 9.8 and later lock mctl out for
// a while. So once a few are pending, they are made more slowly.
func patienceWith(present hypervisor.UserNet, guestPort uint16) time.Duration {
	switch {
	case slices.Contains(present.Answered, guestPort):
		return time.Minute
	case present.Pending > 8:
		return 3 * time.Second
	}
	return 0
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
