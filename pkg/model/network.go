package model

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
)

// Mode is how a network reaches the world.
type Mode string

// The modes of a network. ModeExternal is implied by the key external.
const (
	ModeNAT      Mode = "nat"
	ModeIsolated Mode = "isolated"
	// ModePrivate is between guests only. The host has no address on it.
	ModePrivate  Mode = "private"
	ModeRoute    Mode = "route"
	ModeBridge   Mode = "bridge"
	ModeExternal Mode = "external"
)

// Managed reports whether mctl makes the network, rather than joining one that exists.
func (m Mode) Managed() bool { return m != ModeBridge && m != ModeExternal }

// A Port is forwarded from the host to a guest.
type Port struct {
	Host     netip.AddrPort `json:"host"`
	Guest    uint16         `json:"guest"`
	Protocol Protocol       `json:"protocol"`
	// Auto says that mctl picks the host's port. That is zero until it has.
	Auto bool `json:"auto,omitempty"`
}

// On returns the port with another number on the host.
func (p Port) On(number uint16) Port {
	p.Host = netip.AddrPortFrom(p.Host.Addr(), number)
	return p
}

// Name returns what the inventory and hooks call the port: "80", or "53_udp".
func (p Port) Name() string {
	return strings.TrimSuffix(fmt.Sprintf("%d_%s", p.Guest, p.Protocol), "_tcp")
}

// Declared returns the port as the machinefile has it.
func (p Port) Declared() Port {
	if p.Auto {
		return p.On(0)
	}
	return p
}

// String gives the port as a machinefile spells it in full: "127.0.0.1:8080:80/tcp".
func (p Port) String() string {
	host := p.Host.String()
	if p.Host.Port() == 0 {
		host = strings.TrimSuffix(host, "0")
	}
	return fmt.Sprintf("%s:%d/%s", host, p.Guest, p.Protocol)
}

// Protocol is a port's transport.
type Protocol string

// The transports that can be forwarded.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Gateway returns the host's address on a network that mctl makes.
func Gateway(subnet netip.Prefix) netip.Addr { return subnet.Addr().Next() }

// Broadcast returns an IPv4 subnet's last address.
func Broadcast(subnet netip.Prefix) netip.Addr {
	address := subnet.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])|^uint32(0)>>subnet.Bits())
	return netip.AddrFrom4(address)
}

// AddToIP6 counts up the second half of an IPv6 address.
func AddToIP6(ip netip.Addr, n uint64) netip.Addr {
	address := ip.As16()
	binary.BigEndian.PutUint64(address[8:], binary.BigEndian.Uint64(address[8:])+n)
	return netip.AddrFrom16(address)
}
