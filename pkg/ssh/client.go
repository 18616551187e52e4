package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"mctl/pkg/debuglog"
)

// A Client is one SSH connection.
type Client struct {
	conn    *ssh.Client
	hostKey ssh.PublicKey
	// dead has the reason for which the connection was given up, if it was.
	dead atomic.Pointer[error]
}

// HostKey returns the key that the guest has shown, as Public gives it, and its fingerprint.
func (c *Client) HostKey() (key, fingerprint string) {
	return authorizedLine(c.hostKey), ssh.FingerprintSHA256(c.hostKey)
}

// Wait returns once the connection has ended. The error is that of Login.WhyDead, if that ended it.
func (c *Client) Wait() error {
	_ = c.conn.Wait()
	if why := c.dead.Load(); why != nil {
		return *why
	}
	return nil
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
	session, err := c.newSession()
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
	case errors.Is(err, ErrIncompatible):
		return err
	}
	if why := c.dead.Load(); why != nil {
		err = *why
	}
	return fmt.Errorf("the SSH connection was lost: %w", err)
}

// newSession asks again if it is refused, because sshd counts the last session against its
// MaxSessions for a moment after that has ended.
func (c *Client) newSession() (*ssh.Session, error) {
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		session, err := c.conn.NewSession()
		if !errors.As(err, new(*ssh.OpenChannelError)) {
			return session, err
		} else if pause > time.Second {
			return nil, fmt.Errorf("%w: it opens no session, as when MaxSessions is too low (%w)", ErrIncompatible, err)
		}
		time.Sleep(pause)
	}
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
