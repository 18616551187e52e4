package network

import (
	"bytes"
	"context"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The kernel may queue as few as ten datagrams for a guest, far less than a
// burst of TCP. A port's own queue takes the burst, and drops what exceeds it.
const (
	queueFrames = 2048
	queueBytes  = 4 << 20
)

// A switchPort delivers frames to one guest. It has a goroutine and a socket to
// itself: unread datagrams count against the socket that sent them, so on a
// shared one a paused guest would silence all.
type switchPort struct {
	link   guestLink
	file   fs.FileInfo
	ctx    context.Context // ends when the guest has left the switch
	cancel context.CancelFunc
	mu     sync.Mutex // keeps a frame that is sent in part at the head of the queue
	queue  chan []byte
	queued atomic.Int64 // bytes that are not delivered yet
	dead   atomic.Bool  // the last frame could not be delivered
}

// pass never waits. While the guest keeps up, it neither copies the frame nor wakes the port's goroutine.
func (p *switchPort) pass(frame []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued.Load() > 0 || !p.link.trySend(frame) {
		p.push(bytes.Clone(frame))
	}
}

// enqueue never waits. The frame must not change afterwards.
func (p *switchPort) enqueue(frame []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.push(frame)
}

func (p *switchPort) push(frame []byte) {
	if p.queued.Load()+int64(len(frame)) <= queueBytes && len(p.queue) < cap(p.queue) {
		p.queued.Add(int64(len(frame)))
		p.queue <- frame
	}
}

// deliver empties the queue until ctx ends.
func (p *switchPort) deliver(ctx context.Context) {
	defer p.link.close()
	for {
		select {
		case <-ctx.Done():
			return
		case frame := <-p.queue:
			p.dead.Store(p.link.send(ctx, frame) != nil)
			p.queued.Add(-int64(len(frame)))
		}
	}
}

// A guestLink is the way to a guest's QEMU.
type guestLink interface {
	// trySend never waits. It is called only while no send is under way, and a frame that it fails on is the next to be sent.
	trySend(frame []byte) (sent bool)
	send(ctx context.Context, frame []byte) error
	close()
}

// A datagramLink is connected to a guest's socket, because only then can it sleep
// until the guest has room.
type datagramLink struct {
	path    string
	conn    atomic.Pointer[net.UnixConn]
	unwatch func() bool
}

// trySend reports whether the link is connected and the guest had room.
func (l *datagramLink) trySend(frame []byte) (sent bool) {
	conn := l.conn.Load()
	if conn == nil {
		return false
	}
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, err := unix.Write(int(fd), frame)
			sent = err == nil
		})
	}
	return sent
}

// send reconnects when necessary, so that it reaches a QEMU that has restarted.
func (l *datagramLink) send(ctx context.Context, frame []byte) error {
	if conn := l.conn.Load(); conn != nil {
		if _, err := conn.Write(frame); err == nil || ctx.Err() != nil {
			return err
		}
		l.close()
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: l.path})
	if err != nil {
		return err
	}
	l.conn.Store(conn)
	l.unwatch = context.AfterFunc(ctx, func() { conn.Close() })
	_, err = conn.Write(frame)
	return err
}

func (l *datagramLink) close() {
	if conn := l.conn.Swap(nil); conn != nil {
		l.unwatch()
		conn.Close()
	}
}
