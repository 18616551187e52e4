package hypervisor

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
)

func TestAStreamThatOvertakesItsReplyIsPutBehindIt(t *testing.T) {
	packet := func(kind, serial, status uint32, body string) []byte {
		start, _ := binary.Append(nil, binary.BigEndian, []uint32{uint32(28 + len(body)), 0, 0, 0, kind, serial, status})
		return append(start, body...)
	}
	earlier, reply := packet(socket.Reply, 1, socket.StatusOK, "info"), packet(socket.Reply, 2, socket.StatusOK, "")
	data, end := packet(socket.Stream, 2, socket.StatusContinue, "data"), packet(socket.Stream, 2, socket.StatusContinue, "")
	for _, sent := range [][][]byte{{earlier, reply, data, end}, {earlier, data, reply, end}, {earlier, data, end, reply}} {
		client, daemon := net.Pipe()
		go func() {
			_, _ = daemon.Write(slices.Concat(sent...))
			daemon.Close()
		}()
		c := &orderedConn{Conn: client}
		got, err := io.ReadAll(c)
		if want := slices.Concat(earlier, reply, data, end); err != nil || !bytes.Equal(got, want) || !c.downloaded.Load() {
			t.Errorf("sent %q\n got %q, %v\nwant %q", sent, got, err, want)
		}
	}
}
