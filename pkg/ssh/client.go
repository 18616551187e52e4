package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"mctl/pkg/debuglog"
)

const (
	// An emulated guest on a busy host can take this long, and giving up sooner
	// would only make it begin again.
	handshakeTimeout  = time.Minute
	keepAliveInterval = 3 * time.Second
)

// The reasons why a login can fail.
var (
	ErrNoAnswer = errors.New("no answer")
	ErrHostKey  = errors.New("it shows another host key than the pinned one")
	ErrDenied   = errors.New("it refuses the key")
)

// A Login says who logs in, and to whom.
type Login struct {
	User string
	Keys []Signer
	// Host is the pinned host key, as Public gives it. Empty accepts any: that is only for the
	// first contact with a box, which cannot have its own yet, and for `mctl trust`.
	Host string
}

// A Client is one SSH connection.
type Client struct {
	conn    *ssh.Client
	hostKey ssh.PublicKey
}

// HostKey returns the key that the guest has shown, as Public gives it, and its fingerprint.
func (c *Client) HostKey() (key, fingerprint string) {
	return authorizedLine(c.hostKey), ssh.FingerprintSHA256(c.hostKey)
}

// hostKeyAlgorithms puts those of the pinned key first. The others are offered so that a guest
// which has lost that kind of key is reported as showing another.
func hostKeyAlgorithms(pinned string) []string {
	all := []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	kind, _, _ := strings.Cut(pinned, " ")
	switch kind {
	case "", ssh.KeyAlgoED25519:
		return all
	case ssh.KeyAlgoRSA:
		return append([]string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}, all...)
	}
	return append([]string{kind}, all...)
}

// Connect logs in over conn, which it then owns.
func Connect(ctx context.Context, conn net.Conn, login Login) (*Client, error) {
	var shown atomic.Pointer[ssh.PublicKey]
	config := &ssh.ClientConfig{
		User: login.User,
		Auth: []ssh.AuthMethod{ssh.PublicKeys(login.Keys...)},
		// The cheapest for the guest come first.
		Config:            ssh.Config{KeyExchanges: []string{ssh.KeyExchangeCurve25519, ssh.KeyExchangeECDHP256, ssh.KeyExchangeMLKEM768X25519}},
		HostKeyAlgorithms: hostKeyAlgorithms(login.Host),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if login.Host != "" && authorizedLine(key) != login.Host {
				return ErrHostKey
			}
			shown.Store(&key)
			return nil
		},
	}
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errors.New("it does not finish the handshake"))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	transport, channels, requests, err := ssh.NewClientConn(conn, conn.RemoteAddr().String(), config)
	if !stop() {
		err = context.Cause(ctx)
	}
	switch {
	case errors.Is(err, ErrHostKey):
		return nil, ErrHostKey
	case err != nil && ctx.Err() == nil && shown.Load() != nil:
		// When PAM objects, sshd hangs up rather than saying no.
		return nil, fmt.Errorf("%w for user %s", ErrDenied, login.User)
	case err != nil:
		return nil, err
	}
	c := &Client{ssh.NewClient(transport, channels, requests), *shown.Load()}
	go c.keepAlive()
	return c, nil
}

// keepAlive sends packets, so that a guest that rebooted without closing the connection resets it. It
// asks for no reply: the kernel acknowledges the packets even while sshd gets no CPU time.
func (c *Client) keepAlive() {
	closed := make(chan struct{})
	go func() {
		_ = c.conn.Wait()
		close(closed)
	}()
	for {
		select {
		case <-closed:
			return
		case <-time.After(keepAliveInterval):
			_, _, _ = c.conn.SendRequest("keepalive@openssh.com", false, nil)
		}
	}
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// A Command is a line for the guest's login shell, and its streams.
type Command struct {
	Line           string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// An ExitError says that a command ran and failed. Any other error from a
// Client means that its connection is lost.
type ExitError struct {
	Status int
	Detail string // the end of what it printed, if that was kept
}

func (e *ExitError) Error() string {
	if e.Detail == "" {
		return fmt.Sprintf("exit status %d", e.Status)
	}
	return fmt.Sprintf("exit status %d: %s", e.Status, e.Detail)
}

// Run runs a command. Cancelling ctx closes the whole connection, which is the
// only way to be free of a guest that has stopped answering.
func (c *Client) Run(ctx context.Context, command Command) (err error) {
	defer func(started time.Time) { debuglog.Result(ctx, "SSH session", started, err) }(time.Now())
	defer context.AfterFunc(ctx, c.Close)()
	session, err := c.conn.NewSession()
	if err == nil {
		defer session.Close()
		session.Stdin, session.Stdout, session.Stderr = command.Stdin, command.Stdout, command.Stderr
		err = session.Run(command.Line)
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return &ExitError{Status: exit.ExitStatus()}
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("the SSH connection was lost: %w", err)
}

// Output runs a command line with input, and returns the end of its output.
func (c *Client) Output(ctx context.Context, line, input string) (string, error) {
	stdout, stderr := tail{limit: 1 << 20}, tail{limit: 400}
	command := Command{Line: line, Stdout: &stdout, Stderr: &stderr}
	if input != "" {
		command.Stdin = strings.NewReader(input)
	}
	err := c.Run(ctx, command)
	if exit, ok := errors.AsType[*ExitError](err); ok {
		exit.Detail = stderr.line()
	}
	return string(stdout.data), err
}

// A tail keeps the last bytes written to it.
type tail struct {
	limit int
	data  []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-t.limit):]
	return len(p), nil
}

func (t *tail) line() string { return strings.Join(strings.Fields(string(t.data)), " ") }
