package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"

	"mctl/pkg/debuglog"
)

const (
	queryLimit  = 30 * time.Second
	changeLimit = 3 * time.Minute
	memoryLimit = 30 * time.Minute // for writing or reading a guest's whole memory
	// streamLimit is only a backstop: a transfer also ends when it stands still.
	streamLimit = 12 * time.Hour

	// The daemon admits 20 new connections at once, from all its clients.
	maxConnections = 8
	maxTries       = 12 // about eight seconds of waiting
)

// An rpc gives each call a connection to itself. go-libvirt can cancel a call
// only by closing its connection, and a stream stalls all else on its own, so
// sharing one would let one machine's trouble reach the others.
type rpc struct {
	name libvirt.ConnectURI
	dial dialFunc
	idle chan connection
	room chan struct{} // a token for each call under way
	// advise adds to a lasting error what would fix it.
	advise func(context.Context, error) error
}

type connection struct {
	socket *orderedConn
	*libvirt.Libvirt
}

func newRPC(name libvirt.ConnectURI, dial dialFunc) *rpc {
	return &rpc{name, dial, make(chan connection, maxConnections), make(chan struct{}, maxConnections), func(_ context.Context, err error) error { return err }}
}

// call runs work, which must be safe to repeat, until it ends otherwise than by
// a passing fault. This is the one place that retries.
func (r *rpc) call(ctx context.Context, limit time.Duration, what string, work func(*libvirt.Libvirt) error) error {
	pace := &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: time.Second}
	tries := 0
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		tries++
		started := time.Now()
		err = r.try(ctx, limit, work)
		debuglog.Result(ctx, "libvirt", started, err, slog.String("call", what), slog.Int("try", tries))
		if err != nil && !transient(err) {
			return none, backoff.Permanent(r.advise(ctx, err))
		}
		return none, err
	}, backoff.WithBackOff(pace), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(0))
	switch {
	case err == nil:
		return nil
	case tries < maxTries || !transient(err):
		return fmt.Errorf("%s: %w", what, err)
	case errors.As(err, new(libvirt.Error)):
		return fmt.Errorf("%s: %w (tried %d times)", what, err, tries)
	}
	return fmt.Errorf("%s: libvirt's daemon no longer answers: %w (tried %d times)", what, err, tries)
}

// ask is call for work that has a result.
func ask[Result any](ctx context.Context, h *Hypervisor, limit time.Duration, what string, work func(*libvirt.Libvirt) (Result, error)) (none Result, _ error) {
	var latest atomic.Pointer[Result] // a try that was given up may still be running
	if err := h.rpc.call(ctx, limit, what, func(l *libvirt.Libvirt) error {
		result, err := work(l)
		if err == nil {
			latest.Store(&result)
		}
		return err
	}); err != nil {
		return none, err
	}
	return *latest.Load(), nil
}

// try runs work once. After an error, work may still be running, so what it
// writes may be read only after success.
func (r *rpc) try(ctx context.Context, limit time.Duration, work func(*libvirt.Libvirt) error) error {
	select {
	case r.room <- struct{}{}:
		defer func() { <-r.room }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("libvirt did not answer within %s; if its host is overloaded, try again", limit))
	defer cancel()
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	if err = c.run(ctx, work); err != nil {
		// A failed stream leaves packets behind, so no failure's connection is kept.
		c.socket.abandon()
		return err
	}
	if c.socket.downloaded.Load() {
		c.hangUp()
	} else {
		r.idle <- c
	}
	return nil
}

func (r *rpc) connect(ctx context.Context) (connection, error) {
	select {
	case c := <-r.idle:
		return c, nil
	default:
	}
	raw, err := r.dial(ctx)
	if err != nil {
		return connection{}, err
	}
	socket := &orderedConn{Conn: raw, greeted: make(chan struct{})}
	c := connection{socket, libvirt.NewWithDialer(dialers.NewAlreadyConnected(socket))}
	if err := c.run(ctx, func(l *libvirt.Libvirt) error {
		defer close(socket.greeted)
		return l.ConnectToURI(r.name)
	}); err != nil {
		_ = socket.Close()
		return connection{}, err
	}
	return c, nil
}

// run does not wait for work once ctx has ended: go-libvirt can deadlock in a
// stream that fails, even when its socket is closed.
func (c connection) run(ctx context.Context, work func(*libvirt.Libvirt) error) error {
	done := make(chan error, 1)
	go func() { done <- work(c.Libvirt) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// hangUp says goodbye, which keeps "End of file while reading data" out of the daemon's log.
func (c connection) hangUp() {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = c.run(ctx, (*libvirt.Libvirt).ConnectClose)
	_ = c.socket.Close()
}

func (r *rpc) close() {
	for {
		select {
		case c := <-r.idle:
			c.hangUp()
		default:
			return
		}
	}
}

// is reports whether err is libvirt's, with one of the codes.
func is(err error, codes ...libvirt.ErrorNumber) bool {
	e, ok := errors.AsType[libvirt.Error](err)
	return ok && slices.Contains(codes, libvirt.ErrorNumber(e.Code))
}

// unless returns err, or nil if it has one of the codes.
func unless(err error, codes ...libvirt.ErrorNumber) error {
	if is(err, codes...) {
		return nil
	}
	return err
}

// absent reports whether err says that nothing listens on a socket.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

// Closed reports whether err says that a daemon is not there, or not for this user.
func Closed(err error) bool { return absent(err) || denied(err) }

func denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errNeedsPassword) ||
		is(err, libvirt.ErrAuthFailed, libvirt.ErrAuthUnavailable, libvirt.ErrAuthCancelled)
}

// transient reports whether err is known to pass: a daemon that is restarting,
// or one that has tripped over its own concurrency.
func transient(err error) bool {
	if e, ok := errors.AsType[libvirt.Error](err); ok {
		return is(err, libvirt.ErrNoNetwork) || slices.ContainsFunc([]string{
			"Network not found",
			"Hash operation not allowed during iteration",
			"asynchronous jobs running",
			"is still being allocated",
			"is still in use",
			"cannot acquire state change lock",
		}, func(symptom string) bool { return strings.Contains(e.Message, symptom) })
	}
	// go-libvirt reports a closed connection as EINVAL.
	return absent(err) || slices.ContainsFunc([]error{
		libvirt.ErrInterrupted, syscall.EINVAL, syscall.EPIPE, syscall.ECONNRESET, syscall.EAGAIN, io.ErrClosedPipe,
	}, func(lost error) bool { return errors.Is(err, lost) })
}
