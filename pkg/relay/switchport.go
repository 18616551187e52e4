package relay

import (
	"context"
	"io/fs"
	"net"
	"sync/atomic"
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
	path   string
	file   fs.FileInfo
	cancel context.CancelFunc
	queue  chan []byte
	queued atomic.Int64 // bytes in queue
	dead   atomic.Bool  // the last frame could not be delivered
}

// enqueue never waits. The frame must not change afterwards.
func (p *switchPort) enqueue(frame []byte) {
	if p.queued.Load()+int64(len(frame)) > queueBytes {
		return
	}
	select {
	case p.queue <- frame:
		p.queued.Add(int64(len(frame)))
	default:
	}
}

// deliver empties the queue until ctx ends.
func (p *switchPort) deliver(ctx context.Context) {
	link := guestLink{path: p.path}
	defer link.close()
	for {
		select {
		case <-ctx.Done():
			return
		case frame := <-p.queue:
			p.queued.Add(-int64(len(frame)))
			p.dead.Store(link.send(ctx, frame) != nil)
		}
	}
}

// A guestLink is connected to a guest's socket, because only then can it sleep
// until the guest has room.
type guestLink struct {
	path    string
	conn    *net.UnixConn
	unwatch func() bool
}

// send reconnects when necessary, so that it reaches a QEMU that has restarted.
func (l *guestLink) send(ctx context.Context, frame []byte) error {
	if l.conn != nil {
		if _, err := l.conn.Write(frame); err == nil || ctx.Err() != nil {
			return err
		}
		l.close()
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: l.path})
	if err != nil {
		return err
	}
	l.conn = conn
	l.unwatch = context.AfterFunc(ctx, func() { conn.Close() })
	_, err = conn.Write(frame)
	return err
}

func (l *guestLink) close() {
	if l.conn != nil {
		l.unwatch()
		l.conn.Close()
		l.conn = nil
	}
}
