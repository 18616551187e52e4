package network

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// A station plays a QEMU: it binds a port and sends to the switch unconnected.
type station struct {
	t    *testing.T
	path string
	mac  mac
	conn *net.UnixConn
}

func plug(t *testing.T, segment string, number byte) *station {
	t.Helper()
	s := &station{t: t, path: filepath.Join(segment, fmt.Sprint("port", number)), mac: mac{0x52, 0x54, 0, 0, 0, number}}
	check(t, remove(s.path))
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.path})
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(longEnough)))
	s.conn = conn
	return s
}

// crash closes the port and leaves its file.
func (s *station) crash() {
	s.t.Helper()
	s.conn.Close()
	// A process that another test is starting may briefly hold the socket.
	eventually(s.t, "the port is dead", func() bool {
		probe, err := net.Dial("unixgram", s.path)
		if err == nil {
			probe.Close()
		}
		return err != nil
	})
}

func (s *station) sendRaw(datagram []byte) {
	s.t.Helper()
	_, err := s.conn.WriteToUnix(datagram, &net.UnixAddr{Net: "unixgram", Name: SwitchSocket(filepath.Dir(s.path))})
	check(s.t, err)
}

func (s *station) send(to mac, payload string) {
	s.t.Helper()
	s.sendRaw(slices.Concat(to[:], s.mac[:], []byte{0x88, 0xb5}, []byte(payload)))
}

// hears fails unless these are the next frames. Frames keep their order, so it
// also shows that no other came first.
func (s *station) hears(payloads ...string) {
	s.t.Helper()
	buf := make([]byte, maxFrame)
	for _, want := range payloads {
		n, err := s.conn.Read(buf)
		check(s.t, err)
		if n < ethernetHeader || string(buf[ethernetHeader:n]) != want {
			s.t.Fatalf("%s heard %.40q, want the payload %.20q", filepath.Base(s.path), buf[:n], want)
		}
	}
}

// ensureSwitch is Ensure for segments without a gateway.
func ensureSwitch(ctx context.Context, dir, name string, folders []string) error {
	var segments []Segment
	for _, folder := range folders {
		segments = append(segments, Segment{Dir: folder})
	}
	_, err := Switch{Dir: dir, Name: name}.Ensure(ctx, segments)
	return err
}

func startSwitch(t *testing.T) (dir, segment string) {
	t.Helper()
	dir = runtimeDir(t)
	segment = filepath.Join(dir, "net")
	check(t, ensureSwitch(t.Context(), dir, testName, []string{segment}))
	return dir, segment
}

func TestTheSwitchFloodsUntilItHasLearned(t *testing.T) {
	t.Parallel()
	_, segment := startSwitch(t)
	a, b, c := plug(t, segment, 1), plug(t, segment, 2), plug(t, segment, 3)
	a.send(b.mac, "unknown")
	b.send(a.mac, "reply")
	a.send(b.mac, "known")
	a.send(a.mac, "to itself")
	a.sendRaw(nil)
	a.sendRaw([]byte("runt"))
	a.send(mac{0x33, 0x33, 0, 0, 0, 1}, "multicast")
	b.send(broadcast(), "broadcast")
	a.hears("reply", "broadcast")
	b.hears("unknown", "known", "multicast")
	c.hears("unknown", "multicast", "broadcast")

	late, jumbo := plug(t, segment, 4), strings.Repeat("j", 65535)
	a.send(broadcast(), jumbo)
	late.hears(jumbo)
}

func TestFramesStayInTheirSegment(t *testing.T) {
	t.Parallel()
	dir := runtimeDir(t)
	one, two := filepath.Join(dir, "one"), filepath.Join(dir, "two")
	check(t, ensureSwitch(t.Context(), dir, testName, []string{one, two}))
	if info, err := os.Stat(one); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the segment is %v, %v", info, err)
	}
	a1, b1, a2, b2 := plug(t, one, 1), plug(t, one, 2), plug(t, two, 1), plug(t, two, 2)
	a1.send(broadcast(), "in one")
	b1.hears("in one")
	a2.send(broadcast(), "in two")
	b2.hears("in two")
	b2.send(a2.mac, "back in two")
	a2.hears("back in two")
	b1.send(a1.mac, "back in one")
	a1.hears("back in one")
}

func TestTheSwitchFollowsARestartedGuest(t *testing.T) {
	t.Parallel()
	_, segment := startSwitch(t)
	a, b := plug(t, segment, 1), plug(t, segment, 2)
	b.send(broadcast(), "hello")
	a.hears("hello")
	a.send(b.mac, "first life")
	b.hears("first life")

	b.crash()
	b = plug(t, segment, 2)
	a.send(b.mac, "second life")
	b.hears("second life")

	b = plug(t, segment, 2) // while the old socket is still open
	a.send(broadcast(), "third life")
	b.hears("third life")
}

func TestADeadPortIsForgotten(t *testing.T) {
	t.Parallel()
	_, segment := startSwitch(t)
	a, b, c := plug(t, segment, 1), plug(t, segment, 2), plug(t, segment, 3)
	b.send(broadcast(), "hello")
	c.hears("hello")
	b.crash()
	eventually(t, "frames for the dead port are flooded", func() bool {
		a.send(b.mac, "anybody?")
		check(t, c.conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		_, err := c.conn.Read(make([]byte, 64))
		return err == nil
	})
}

func TestABurstArrivesWholeBesideAPausedGuest(t *testing.T) {
	t.Parallel()
	dir, segment := startSwitch(t)
	a, b, paused := plug(t, segment, 1), plug(t, segment, 2), plug(t, segment, 3)
	paused.send(broadcast(), "hello")
	b.hears("hello")
	padding := strings.Repeat("x", 1490)
	for range 2 * queueFrames {
		a.send(paused.mac, padding)
	}
	// Far more than the kernel queues, and sent before any of it is read.
	var burst []string
	for i := range 1000 {
		burst = append(burst, fmt.Sprint(i, padding))
		a.send(b.mac, burst[i])
	}
	b.hears(burst...)
	paused.hears(padding)
	check(t, Stop(t.Context(), dir, testName))
}

func TestAPortsQueueIsBounded(t *testing.T) {
	for _, size := range []int{ethernetHeader, maxFrame} {
		port, frame := switchPort{queue: make(chan []byte, queueFrames)}, make([]byte, size)
		for range 2 * queueFrames {
			port.enqueue(frame)
		}
		if held := len(port.queue) * size; held == 0 || held > queueBytes || int64(held) != port.queued.Load() {
			t.Errorf("the queue holds %d bytes and counts %d", held, port.queued.Load())
		}
	}
}

func TestGuestsCarryOnAcrossARestartOfTheSwitch(t *testing.T) {
	t.Parallel()
	dir, segment := startSwitch(t)
	a, b := plug(t, segment, 1), plug(t, segment, 2)
	a.send(b.mac, "before")
	b.hears("before")

	check(t, Stop(t.Context(), dir, testName))
	check(t, ensureSwitch(t.Context(), dir, testName, []string{segment}))
	a.send(b.mac, "after")
	b.hears("after")
}

func TestASwitchThatLostASegmentsSocketOpensItAgain(t *testing.T) {
	t.Parallel()
	dir, segment := startSwitch(t)
	check(t, os.RemoveAll(segment))
	check(t, ensureSwitch(t.Context(), dir, testName, []string{segment}))
	a, b := plug(t, segment, 1), plug(t, segment, 2)
	a.send(b.mac, "hello")
	b.hears("hello")
}
