package model

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// Mode is how a network reaches the world.
type Mode string

// The modes of a network. ModeExternal is implied by the key external.
const (
	ModeNAT      Mode = "nat"
	ModeIsolated Mode = "isolated"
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
}

// String gives the port as a machinefile spells it in full: "127.0.0.1:8080:80/tcp".
func (p Port) String() string { return fmt.Sprintf("%v:%d/%s", p.Host, p.Guest, p.Protocol) }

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
