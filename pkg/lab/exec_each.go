package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/ssh"
)

// visitLimit bounds how many machines a command, a copy or a sync reaches at once.
const visitLimit = 64

// visitEach does work on the machines side by side, whatever becomes of the
// others, unless one is lost. It reports each as it ends, in the condition goal or
// failed, and returns their errors in the same order.
func (l *Lab) visitEach(ctx context.Context, emit event.Sink, machines []string, goal string, work func(ctx context.Context, i int) error) []error {
	working, end := context.WithCancelCause(ctx)
	defer end(nil)
	failed := make([]error, len(machines))
	var group errgroup.Group
	group.SetLimit(visitLimit)
	for i, name := range machines {
		group.Go(func() error {
			started := time.Now()
			err := watcher{l}.During(working, name, func(ctx context.Context) error { return work(ctx, i) })
			if errors.As(err, new(*guest.LostError)) {
				end(fmt.Errorf("ended early, because %s was lost", name))
			}
			switch {
			case ctx.Err() != nil:
			case err != nil:
				failed[i] = err
				emit(event.Event{Kind: event.Failed, Machine: name, Message: err.Error(), Elapsed: time.Since(started)})
			default:
				emit(event.Event{Kind: event.Done, Machine: name, Name: goal, Elapsed: time.Since(started)})
			}
			return nil
		})
	}
	_ = group.Wait() // the failures are in failed
	return failed
}

// joinByMachine names each of visitEach's failures, or returns why ctx has ended.
func joinByMachine(ctx context.Context, machines []string, failed []error) (err error) {
	for i, failure := range failed {
		if errors.As(failure, new(*guest.LostError)) { // which names its machine
			err = errors.Join(err, failure)
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", machines[i], failure))
		}
	}
	return cmp.Or(ctx.Err(), err)
}

// A notRunningError says that a machine was out of reach before any work began.
type notRunningError struct{ error }

// visit does work over a connection to a machine. Any goroutine may call it.
func (l *Lab) visit(ctx context.Context, m machine, work func(*ssh.Client) error) error {
	if err := m.unreachable(); err != nil {
		return notRunningError{err}
	}
	client, err := l.login(ctx, m.name)
	if err != nil {
		return fmt.Errorf("cannot log in: %w", err)
	}
	defer client.Close()
	return work(client)
}
