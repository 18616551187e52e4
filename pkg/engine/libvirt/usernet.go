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
	"slices"
	"time"

	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/ssh"
)

// This file reaches a guest whose first NIC is on QEMU's user-mode network, where QEMU holds the ports.

func (u userMode) connectUserNet(ctx context.Context, m *model.Spec) error {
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

// dialForward returns once the guest has spoken. QEMU accepts a connection whether or
// not the guest does, and repeats a lost SYN only after seconds; but giving up
// on an sshd that is merely slow would make it begin again. So QEMU is asked
// which of the two it is.
func dialForward(ctx context.Context, hv *hypervisor.Hypervisor, m model.Spec, address string) (net.Conn, error) {
	conn, err := hv.DialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	greeted := network.BufferedConn{Conn: conn, Reader: bufio.NewReader(conn)}
	for started := time.Now(); ; {
		_ = conn.SetReadDeadline(time.Now().Add(700 * time.Millisecond))
		if _, err = greeted.Reader.Peek(1); err == nil {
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
