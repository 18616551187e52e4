package ssh

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

const keepAliveInterval = 3 * time.Second

// A countingConn counts the bytes that it has received.
type countingConn struct {
	net.Conn
	received atomic.Int64
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

// keepAlive sends packets until the connection ends, so that a guest that rebooted without closing
// it resets it. They ask for no reply: the kernel acknowledges them even while sshd gets no CPU time.
func (c *Client) keepAlive(conn *countingConn, login Login) {
	open, closed := context.WithCancel(context.Background())
	defer closed()
	go c.sendKeepAlives(open, keepAliveInterval, false)
	if login.WhyDead != nil {
		go c.sendKeepAlives(open, login.Silence/4, true)
		go c.closeIfDead(open, conn, login)
	}
	_ = c.conn.Wait()
}

func (c *Client) sendKeepAlives(ctx context.Context, interval time.Duration, wantReply bool) {
	for sleep(ctx, interval) {
		_, _, _ = c.conn.SendRequest("keepalive@openssh.com", wantReply, nil)
	}
}

// closeIfDead has each long silence looked into, for as long as it lasts.
func (c *Client) closeIfDead(ctx context.Context, conn *countingConn, login Login) {
	look := login.Silence / 20
	for heard, since := conn.received.Load(), time.Now(); sleep(ctx, look); {
		if now := conn.received.Load(); now != heard {
			heard, since = now, time.Now()
		}
		if time.Since(since) < login.Silence {
			continue
		}
		silent, spoke := context.WithCancel(ctx)
		go func(heard int64) {
			for sleep(silent, look) {
				if conn.received.Load() != heard {
					spoke()
				}
			}
		}(heard)
		why := login.WhyDead(silent)
		spoke()
		if why != nil && ctx.Err() == nil && conn.received.Load() == heard {
			c.dead.Store(&why)
			c.Close()
			return
		}
	}
}

// sleep reports whether the time has passed before ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
