package step

import (
	"cmp"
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
	if e.job.Step.Eventually > 0 {
		return e.runUntilItPasses(ctx)
	}
	for try := 1; ; try++ {
		err := e.try(ctx)
		if err == nil || try > e.job.Step.Retries || ctx.Err() != nil || isFinal(err) {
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

func isFinal(err error) bool {
	return errors.As(err, new(*guest.LostError)) || errors.As(err, new(finalError))
}

// runUntilItPasses tries a step again and again, for as long as its `eventually` says.
func (e *Env) runUntilItPasses(parent context.Context) error {
	limit := e.job.Step.Eventually
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	last := errors.New("its first try had not ended")
	for ctx.Err() == nil {
		err := e.try(ctx)
		if err == nil || parent.Err() != nil || isFinal(err) {
			return err
		}
		if ctx.Err() == nil { // the end of the time says less than the failure before it
			last = err
			_, _ = fmt.Fprintf(e.log, "step %s has not passed yet: %v\n", e.Name(), err)
		}
		e.logOut(e.Machines)
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
	return cmp.Or(context.Cause(parent), fmt.Errorf("it did not pass within %s: %w", limit, last))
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
