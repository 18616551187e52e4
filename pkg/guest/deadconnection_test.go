package guest

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
)

// A filteredGuest is a real sshd behind a firewall that the test works.
type filteredGuest struct {
	engine.Guests
	server *sshtest.Server
	// Connections up to the number heldUpTo receive nothing.
	made, heldUpTo atomic.Int64
	closed, paused atomic.Bool
}

func (f *filteredGuest) State(context.Context, model.Spec) (model.State, error) {
	if f.paused.Load() {
		return model.Paused, nil
	}
	return model.Running, nil
}

type filteredConn struct {
	net.Conn
	number int64
	f      *filteredGuest
	ended  atomic.Bool
}

func (c *filteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for c.number <= c.f.heldUpTo.Load() && !c.ended.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

func (c *filteredConn) Close() error {
	c.ended.Store(true)
	return c.Conn.Close()
}

func newFilteredGuest(t *testing.T, settings ...string) (*filteredGuest, Guest) {
	if testing.Short() {
		t.Skip("it waits out silences")
	}
	t.Parallel()
	f, g := &filteredGuest{server: sshtest.New(t, settings...)}, newGuest()
	endpoint := f.server.Endpoint
	g.Engine, g.testSilence = f, 500*time.Millisecond
	g.Record.User, g.Keys.Client = endpoint.User, must(ssh.ReadKeyPair(endpoint.KeyFile))
	_, g.Record.TrustedKey, _ = strings.Cut(strings.TrimSpace(string(must(os.ReadFile(endpoint.KnownHostsFile)))), " ")
	g.Dial = func(context.Context) (net.Conn, error) {
		if f.closed.Load() {
			return nil, ssh.ErrNoAnswer
		}
		conn, err := net.Dial("tcp", endpoint.Address())
		return &filteredConn{Conn: conn, number: f.made.Add(1), f: f}, err
	}
	return f, g
}

func TestACommandEndsWhenAFirewallCutsItsConnection(t *testing.T) {
	for says, closed := range map[string]bool{"though it takes new ones": false, "nor on a new one": true} {
		t.Run(says, func(t *testing.T) {
			f, g := newFilteredGuest(t)
			client := must(g.Login(t.Context()))
			defer client.Close()
			f.heldUpTo.Store(1)
			f.closed.Store(closed)
			if _, err := client.Output(t.Context(), "true", ""); !errors.Is(err, errDeadConnection) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestACommandOutlastsWhatOnlyLooksLikeADeadConnection(t *testing.T) {
	for name, begin := range map[string]func(*filteredGuest){
		"a firewall that lets open connections be": func(f *filteredGuest) { f.closed.Store(true) },
		"an sshd that gets no CPU time":            func(f *filteredGuest) { f.heldUpTo.Store(1000) },
		"a pause": func(f *filteredGuest) {
			f.paused.Store(true)
			f.closed.Store(true)
			f.heldUpTo.Store(1000)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, g := newFilteredGuest(t)
			client := must(g.Login(t.Context()))
			defer client.Close()
			begin(f)
			defer time.AfterFunc(4*time.Second, func() { f.heldUpTo.Store(0) }).Stop()
			out, err := client.Output(t.Context(), "sleep 4; echo finished", "")
			equal(t, []any{out, err}, []any{"finished\n", nil})
		})
	}
}

func TestTheConnectionBesideOpenSSHsReportsItsDeathAndItsSuccessor(t *testing.T) {
	f, g := newFilteredGuest(t)
	ctx, stop := context.WithCancel(t.Context())
	reports := make(chan error, 10)
	go func() {
		defer close(reports)
		g.watchConnection(ctx, func(why error) { reports <- why })
	}()
	equal(t, <-reports, nil)
	f.heldUpTo.Store(1)
	equal(t, errors.Is(<-reports, errDeadConnection), true)
	equal(t, <-reports, nil)
	stop()
	for why := range reports {
		equal(t, why, nil)
	}
}

func TestEveryKeyIsTriedHoweverFewTriesSSHDAllows(t *testing.T) {
	_, g := newFilteredGuest(t, "MaxAuthTries 1")
	keys := []ssh.Signer{must(ssh.NewKeyPair()).Signer(), must(ssh.NewKeyPair()).Signer(), g.Keys.Client.Signer()}
	must(g.login(t.Context(), ssh.Login{User: g.Record.User, Keys: keys})).Close()
	_, err := g.login(t.Context(), ssh.Login{User: g.Record.User, Keys: keys[:2]})
	equal(t, errors.Is(err, ssh.ErrDenied), true)
}

func TestTheWaitEndsByItselfAtAnSSHDThatKeepsMctlOut(t *testing.T) {
	for setting, says := range map[string]string{"KexAlgorithms diffie-hellman-group18-sha512": "mctl needs one of curve25519-sha256", "AllowUsers somebody-else": "AllowUsers"} {
		t.Run(setting, func(t *testing.T) {
			_, g := newFilteredGuest(t, setting)
			g.Record.Secured, g.Record.Ready = true, true
			_, err := g.Await(t.Context(), func(string) {})
			if waiting, ok := errors.AsType[*NotReadyError](err); !ok || !strings.Contains(waiting.Error()+waiting.Hint, says) {
				t.Errorf("got %v", err)
			}
		})
	}
}
