package step

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mctl/pkg/guest"
)

// retryPause gives a service that a step waits for some time, and keeps the tries from spinning.
const retryPause = time.Second

// A finalError is a failure that another try must not hide.
type finalError struct{ error }

// Final returns err as a failure that is not retried.
func Final(err error) error { return finalError{err} }

func (f finalError) Unwrap() error { return f.error }

// runWithRetries tries a step until it passes or has no retries left.
func (e *Env) runWithRetries(ctx context.Context) error {
	for try := 1; ; try++ {
		err := e.try(ctx)
		if err == nil || try > e.job.Step.Retries || ctx.Err() != nil || errors.As(err, new(*guest.LostError)) || errors.As(err, new(finalError)) {
			return err
		}
		message := fmt.Sprintf("step %s failed, and is tried again (retry %d of %d): %v", e.Name(), try, e.job.Step.Retries, err)
		e.Emit.Warn("%s", message)
		_, _ = fmt.Fprintln(e.log, message)
		e.logOut(e.job.Machines) // the failure may have been the connection's
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

// try runs a step once, within its timeout.
func (e *Env) try(ctx context.Context) error {
	s := e.job.Step
	timedOut := fmt.Errorf("it did not end within its timeout of %s", s.Timeout)
	if s.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.Timeout, timedOut)
		defer cancel()
	}
	if !s.Kind.InGuests {
		e.logOut(e.hostNames()) // a program on the host may reboot a machine, or change its user's groups
	}
	err := actionOf(s).Run(ctx, e)
	if s.Kind.InGuests && errors.Is(err, timedOut) {
		err = fmt.Errorf("%w; it has not passed on %s", err, strings.Join(e.Machines, ", "))
	}
	return err
}

func (e *Env) logOut(machines []string) {
	for _, name := range machines {
		e.guests[name].Disconnect()
	}
}
