package network

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
)

// HostSocket returns where a lab's host relay takes its guests' connections, in the user's runtime folder.
// A client sends the port that the guest has asked for, in two bytes with the high one first. The relay
// answers with one byte and then carries the connection, or it hangs up.
func HostSocket(dir, labID string) string { return filepath.Join(dir, labID+"-host.in") }

// DialHost connects to what a lab's guests find at a port of their host: one of host_ports, or the
// way to the proxy. It fails for any other port, and if the lab has no relay.
func DialHost(ctx context.Context, socket string, port uint16) (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err = binary.Write(conn, binary.BigEndian, port); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the host's port %d is closed: %w", port, err)
	}
	return conn, nil
}
