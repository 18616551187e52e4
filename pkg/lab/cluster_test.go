package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/testenv"
)

// A cluster makes the engine in memory one of thirty members, and counts the connections to its guests.
type cluster struct {
	engine.Connector
	mu                  sync.Mutex
	dials, open, atOnce int
}

type (
	clusterEngine struct {
		engine.Engine
		c *cluster
	}
	clusterLab struct {
		engine.Lab
		c *cluster
	}
	countedConn struct {
		net.Conn
		closed func()
	}
)

func (c *cluster) Open(ctx context.Context, r engine.Request) (engine.Engine, error) {
	e, err := c.Connector.Open(ctx, r)
	return clusterEngine{e, c}, err
}

func (e clusterEngine) Lab(label engine.Label) engine.Lab {
	return clusterLab{e.Engine.Lab(label), e.c}
}

func (l clusterLab) Capabilities() engine.Capabilities {
	can := l.Lab.Capabilities()
	can.Place = func(_ context.Context, p engine.Placement) (map[string]json.RawMessage, error) {
		placed := map[string]json.RawMessage{}
		for i, m := range p.New {
			placed[m.Name] = fmt.Appendf(nil, `"m%d"`, i%30)
		}
		return placed, nil
	}
	return can
}

func (l clusterLab) Connection(m model.Spec) engine.Connection {
	c := l.Lab.Connection(m)
	c.Member = string(m.Private)
	return c
}

func (l clusterLab) Dial(ctx context.Context, m model.Spec) (net.Conn, error) {
	conn, err := l.Lab.Dial(ctx, m)
	if err != nil {
		return nil, err
	}
	l.c.count(1)
	return countedConn{conn, sync.OnceFunc(func() { l.c.count(-1) })}, nil
}

func (c *cluster) count(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dials, c.open = c.dials+max(change, 0), c.open+change
	c.atOnce = max(c.atOnce, c.open)
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestTheConnectionsOfAClustersLabAreBoundedByTheTurns(t *testing.T) {
	testenv.Slow(t)
	machines, turns := 40, 8
	if os.Getenv("MCTL_SOAK") != "" {
		machines, turns = 1000, 64
	}
	b := newBench(t, fmt.Sprintf("machines: {machine: {count: %d, image: ../cloud.img, manage_hosts: false, boot_timeout: 20m}}", machines))
	f := b.folder()
	c, started := &cluster{Connector: f.Engines}, time.Now()
	f.Engines = c
	b.ok(Up(b.Context(), f, UpOptions{Parallel: turns, Overcommit: true}))
	t.Logf("%d machines: %s, %d changes, %d connections, %d of them at once", machines, time.Since(started).Round(time.Second/10), len(b.changes), c.dials, c.atOnce)
	if c.atOnce > turns || c.dials != machines {
		t.Errorf("%d connections, %d of them at once", c.dials, c.atOnce)
	}
	if record, err := f.State.Machine("machine32"); err != nil || string(record.Private) != `"m1"` {
		t.Errorf("machine32 is on %q: %v", record.Private, err)
	}
}
