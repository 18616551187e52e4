package hypervisor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/digitalocean/go-libvirt/socket"
)

const (
	largestPacket = 32<<20 + 4 // libvirt's own limit
	streamRest    = 250 * time.Millisecond

	// Numbers in libvirt's protocol.
	remoteProgram  = 0x20008086
	connectOpen    = 1 // ends the greeting
	authPolkit     = 70
	openConsole    = 201
	uploadVolume   = 208
	downloadVolume = 209
)

// An orderedConn holds back a stream's packets until the reply that opens the
// stream has passed. Now and then the daemon sends them first, and go-libvirt then
// takes data for the reply: it loses that data, or never returns.
type orderedConn struct {
	net.Conn
	replied      int32 // the serial of the last reply; there is one call at a time
	ready, early bytes.Buffer
	// downloaded says that a stream has brought data. go-libvirt does not end such
	// a stream, so the daemon keeps its file open for as long as the connection.
	downloaded atomic.Bool
	// go-libvirt has a data race if a connection ends as its greeting succeeds. So
	// once the daemon has opened it, its end is held back until greeted is closed.
	opened  bool
	greeted chan struct{}
	// streaming says that the last call opened a stream, and abandoned that nothing more is read.
	streaming, abandoned atomic.Bool
}

// callIn returns the procedure that a write begins to call, if it does.
func callIn(packet []byte) (procedure uint32, isCall bool) {
	var start struct {
		Length uint32
		socket.Header
	}
	_, err := binary.Decode(packet, binary.BigEndian, &start)
	return start.Procedure, err == nil && start.Program == remoteProgram && start.Type == socket.Call
}

func (c *orderedConn) Write(p []byte) (int, error) {
	if procedure, isCall := callIn(p); isCall {
		c.streaming.Store(procedure == openConsole || procedure == uploadVolume || procedure == downloadVolume)
	}
	return c.Conn.Write(p)
}

// abandon closes a connection whose call has not ended well. libvirt 11.3 deadlocks, for all its
// clients, if a connection ends at the moment when the daemon handles a packet of its stream. So
// a stream is first left to come to rest.
func (c *orderedConn) abandon() {
	if c.streaming.Load() {
		c.abandoned.Store(true)
		_ = c.SetWriteDeadline(time.Now())
		time.Sleep(streamRest)
	}
	_ = c.Close()
}

func (c *orderedConn) Read(p []byte) (int, error) {
	for c.ready.Len() == 0 {
		if err := c.next(); err != nil {
			if c.opened {
				<-c.greeted
			}
			return 0, err
		}
	}
	return c.ready.Read(p)
}

func (c *orderedConn) next() error {
	if c.abandoned.Load() {
		return net.ErrClosed
	}
	var start struct {
		Length uint32
		socket.Header
	}
	if err := binary.Read(c.Conn, binary.BigEndian, &start); err != nil {
		return err
	}
	rest := int64(start.Length) - int64(binary.Size(start))
	if rest < 0 || rest > largestPacket {
		return fmt.Errorf("a packet of %d bytes is not libvirt's", start.Length)
	}
	to := &c.ready
	if start.Type == socket.Stream && start.Serial != c.replied {
		to = &c.early
	}
	_ = binary.Write(to, binary.BigEndian, start) // a buffer takes all
	if _, err := io.CopyN(to, c.Conn, rest); err != nil {
		to.Reset()
		return err
	}
	switch {
	case start.Type == socket.Reply:
		c.replied = start.Serial
		c.opened = c.opened || start.Procedure == connectOpen && start.Status == socket.StatusOK
		_, _ = c.early.WriteTo(&c.ready)
	case start.Type == socket.Stream && start.Status == socket.StatusContinue:
		c.downloaded.Store(true)
	}
	return nil
}
