package step

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/ssh"
	"mctl/pkg/tasks"
)

// guestLimit bounds how many machines a step runs in at once. It is generous because the scripts of
// a cluster may wait for one another.
const guestLimit = 64

// A Guest is one machine during a step, and belongs to that machine's goroutine. In a lab of up to
// guestLimit machines its login lasts from step to step.
type Guest struct {
	Machine, User string

	guests Guests
	client *ssh.Client // nil while not logged in
}

// Connect logs in, unless it has.
func (g *Guest) Connect(ctx context.Context) (_ *ssh.Client, err error) {
	if g.client == nil {
		if g.client, err = g.guests.Login(ctx, g.Machine); err != nil {
			return nil, fmt.Errorf("cannot log in: %w", err)
		}
	}
	return g.client, nil
}

// Disconnect ends the login, if there is one.
func (g *Guest) Disconnect() {
	if g.client != nil {
		g.client.Close()
		g.client = nil
	}
}

// Do does work over the guest's login, and ends it if the machine is lost.
func (g *Guest) Do(ctx context.Context, work func(context.Context, *ssh.Client) error) error {
	return g.guests.During(ctx, g.Machine, func(ctx context.Context) error {
		client, err := g.Connect(ctx)
		if err != nil {
			return err
		}
		return work(ctx, client)
	})
}

// InGuests does a step's work in each of its machines: side by side, or in turn if the step is serial.
// A machine that passes is recorded at once, and a retry leaves it out.
func (e *Env) InGuests(ctx context.Context, work func(context.Context, *Guest) error) error {
	// The others' scripts may be waiting for a machine that is lost, so they end with it.
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	phase := tasks.Phase{Machines: e.Machines, Limit: guestLimit, After: map[string][]string{}}
	for i := 1; i < len(e.Machines) && e.job.Step.Serial; i++ {
		phase.After[e.Machines[i]] = e.Machines[i-1 : i]
	}
	outcomes := phase.Run(ctx, func(ctx context.Context, name string, _ func(string)) (err error) {
		started := time.Now()
		if before := phase.After[name]; len(before) > 0 {
			err = e.share(ctx, []string{before[0], name})
		}
		if err == nil {
			err = work(ctx, e.guests[name])
		}
		if errors.As(err, new(*guest.LostError)) {
			end(err)
		}
		if len(e.guests) > guestLimit {
			e.guests[name].Disconnect() // one login for each machine would use up the file descriptors
		}
		if err == nil {
			err = e.record([]string{name}, passed)
		}
		if err != nil && ctx.Err() == nil && e.job.Step.Eventually == 0 {
			e.Emit(event.Event{Kind: event.Failed, Machine: name, Name: e.Name(), Message: err.Error(), Elapsed: time.Since(started)})
			_, _ = fmt.Fprintf(e.log, "%s: failed: %v\n", name, err)
		}
		return err
	})
	e.Machines = nil
	for _, o := range outcomes {
		if o.Err != nil {
			e.Machines = append(e.Machines, o.Machine)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return summarize(outcomes)
}

// summarize names together the machines that failed alike.
func summarize(outcomes tasks.Outcomes) error {
	var reasons, unreached []string
	machines := map[string][]string{}
	for _, o := range outcomes {
		if errors.As(o.Err, new(*tasks.DependencyError)) {
			unreached = append(unreached, o.Machine)
		} else if o.Err != nil {
			reason := o.Err.Error()
			if machines[reason] == nil {
				reasons = append(reasons, reason)
			}
			machines[reason] = append(machines[reason], o.Machine)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	for i, reason := range reasons {
		reasons[i] = strings.Join(machines[reason], ", ") + ": " + reason
	}
	if len(unreached) > 0 {
		reasons = append(reasons, "not run on "+strings.Join(unreached, ", "))
	}
	return errors.New(strings.Join(reasons, "; "))
}
