package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/ssh"
	"mctl/pkg/tasks"
)

// eachLimit bounds how many machines a command, a copy or a sync reaches at once.
const eachLimit = 64

// onEach does work on the machines side by side, whatever becomes of the others, unless one is
// lost. It reports each as it ends, in the condition goal or failed.
func (l *Lab) onEach(ctx context.Context, machines []string, goal string, emit event.Sink, work func(ctx context.Context, machine string, login overSSH) error) tasks.Outcomes {
	guests := l.Guests()
	working, end := context.WithCancelCause(ctx)
	defer end(nil)
	return tasks.Phase{Machines: machines, Limit: eachLimit}.Run(working, func(working context.Context, name string, _ func(string)) error {
		started := time.Now()
		err := l.Machine(name).Unreachable()
		if err == nil {
			err = guests.During(working, name, func(ctx context.Context) error { return work(ctx, name, loginTo(ctx, guests, name)) })
		}
		if errors.As(err, new(*guest.LostError)) {
			end(fmt.Errorf("ended early, because %s was lost", name))
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			emit(event.Event{Kind: event.Failed, Machine: name, Message: err.Error(), Elapsed: time.Since(started)})
		default:
			emit(event.Event{Kind: event.Done, Machine: name, Name: goal, Elapsed: time.Since(started)})
		}
		return err
	})
}

// An overSSH does work over a new connection to one machine.
type overSSH func(work func(*ssh.Client) error) error

func loginTo(ctx context.Context, guests guest.Lab, machine string) overSSH {
	return func(work func(*ssh.Client) error) error {
		client, err := guests.Login(ctx, machine)
		if err != nil {
			return fmt.Errorf("cannot log in: %w", err)
		}
		defer client.Close()
		return work(client)
	}
}
