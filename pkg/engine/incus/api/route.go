package api

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
)

const (
	dialTimeout = 8 * time.Second
	// headStart is how long the remote's own address is tried alone, in a process that has no connection to lose.
	headStart = 2 * time.Second
)

// A route is the way to a remote. Any member of a cluster takes any call, and all show the same
// certificate, so when the member in use dies, another takes its place.
type route struct {
	named string // the address in the URLs of the calls
	file  string // has the members' URLs, as the last command has learnt them

	mu      sync.Mutex
	known   []string
	current string
	reached bool // some member has answered
	// inUse ends when another member takes over, and closes the connections to the last one.
	inUse  context.Context
	retire context.CancelFunc
}

// newRoute begins with the first of the URLs.
func newRoute(urls []string, runtime string) *route {
	r := &route{named: hostPort(urls[0])}
	r.learn(urls...)
	if runtime != "" {
		r.file = filepath.Join(runtime, "incus-"+url.PathEscape(r.named))
		learnt, _ := os.ReadFile(r.file) // there is none before the first command
		r.learn(strings.Fields(string(learnt))...)
	}
	r.use(r.named)
	return r
}

func hostPort(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}

// LearnMembers asks a remote cluster for the addresses of its members, to fall back on.
func (c *Client) LearnMembers(ctx context.Context) error {
	if c.route == nil {
		return nil
	}
	var urls []string
	err := c.Do(ctx, "", func(ctx context.Context) error {
		members, err := List[Member](ctx, c, At("cluster", "members"))
		for _, m := range members {
			urls = append(urls, m.URL)
		}
		return err
	})
	c.route.learn(urls...)
	if err != nil || c.route.file == "" {
		return err
	}
	return renameio.WriteFile(c.route.file, []byte(strings.Join(urls, "\n")), 0o600, renameio.WithTempDir(filepath.Dir(c.route.file)))
}

func (r *route) learn(urls ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range urls {
		if address := hostPort(u); !slices.Contains(r.known, address) {
			r.known = append(r.known, address)
		}
	}
}

func (r *route) use(address string) {
	r.current = address
	r.inUse, r.retire = context.WithCancel(context.Background())
}

// dial connects to the member in use, or else moves on to one that answers.
func (r *route) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	if address != r.named { // a proxy
		return dialer.DialContext(ctx, network, address)
	}
	r.mu.Lock()
	current, inUse, known := r.current, r.inUse, slices.Clone(r.known)
	if !r.reached && len(known) > 1 {
		dialer.Timeout = headStart
	}
	r.mu.Unlock()
	conn, err := dialer.DialContext(ctx, network, current)
	next := current
	if err != nil && len(known) > 1 {
		next = firstToAnswer(ctx, known)
	}
	if err != nil && (next == "" || len(known) == 1) {
		return nil, err
	}
	r.mu.Lock()
	r.reached = true
	if next != current && r.inUse == inUse { // or another call has moved on already
		r.retire()
		r.use(next)
	}
	r.mu.Unlock()
	if err != nil {
		return r.dial(ctx, network, address)
	}
	return closingConn{conn, context.AfterFunc(inUse, func() { conn.Close() })}, nil
}

func firstToAnswer(ctx context.Context, addresses []string) string {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	answers := make(chan string, len(addresses))
	for _, address := range addresses {
		go func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				answers <- ""
				return
			}
			conn.Close()
			answers <- address
		}()
	}
	for range addresses {
		if address := <-answers; address != "" {
			return address
		}
	}
	return ""
}

// probe dials at intervals until ctx ends. Calls that wait for a dead member would never notice its death.
func (r *route) probe(ctx context.Context) {
	for sleep(ctx, lookEvery) {
		if conn, err := r.dial(ctx, "tcp", r.named); err == nil {
			conn.Close()
		}
	}
}

type closingConn struct {
	net.Conn
	forget func() bool
}

func (c closingConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
