package relay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"mctl/pkg/model"
)

// CheckFree reports why the host side of port cannot be bound, if it cannot. A
// port that a running forwarder holds is taken like any other.
func CheckFree(port model.Port) error {
	if err := tryBind(port); err != nil {
		return explainBind(port, err)
	}
	return nil
}

func tryBind(port model.Port) error {
	// A child that is forked meanwhile would hold the port until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var socket io.Closer
	var err error
	if port.Protocol == model.UDP {
		socket, err = listenUDP(port.Host)
	} else {
		socket, err = listenTCP(port.Host)
	}
	if err != nil {
		return err
	}
	return socket.Close()
}

func listenTCP(host netip.AddrPort) (*net.TCPListener, error) {
	return net.ListenTCP("tcp"+family(host), net.TCPAddrFromAddrPort(host))
}

func listenUDP(host netip.AddrPort) (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp"+family(host), net.UDPAddrFromAddrPort(host))
	if err != nil {
		return nil, err
	}
	if err := askForDestination(conn, host.Addr().Unmap().Is4()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// family keeps Go from widening 0.0.0.0 to the host's IPv6 addresses.
func family(host netip.AddrPort) string {
	if host.Addr().Unmap().Is4() {
		return "4"
	}
	return "6"
}

func describe(port model.Port) string {
	return fmt.Sprintf("host port %s/%s", port.Host, port.Protocol)
}

func explainBind(port model.Port, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%s is taken by %s: stop that, or choose another host port", describe(port), holder(port))
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%s is privileged: choose a host port from 1024 up, or allow this one with `sudo sysctl net.ipv4.ip_unprivileged_port_start=%d`", describe(port), port.Host.Port())
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.Is(err, syscall.EAFNOSUPPORT):
		return fmt.Errorf("%s cannot be bound, because this host does not have the address %s: use one that `ip address` lists, or leave it out", describe(port), port.Host.Addr())
	}
	return fmt.Errorf("%s cannot be bound: %w", describe(port), err)
}
