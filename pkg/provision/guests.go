package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/tasks"
)

// guestLimit bounds how many machines a shell or file step runs on at once. It
// is generous because the scripts of a cluster may wait for one another.
const guestLimit = 64

// A connection is to one machine, and in a lab of up to guestLimit lasts
// from step to step. During a step it belongs to that machine's goroutine.
type connection struct {
	machine, user string
	guests        Guests
	client        *ssh.Client // nil while not logged in
}

func (v *connection) connect(ctx context.Context) (_ *ssh.Client, err error) {
	if v.client == nil {
		if v.client, err = v.guests.Login(ctx, v.machine); err != nil {
			return nil, fmt.Errorf("cannot log in: %w", err)
		}
	}
	return v.client, nil
}

func (v *connection) disconnect() {
	if v.client != nil {
		v.client.Close()
		v.client = nil
	}
}

func (r *run) disconnect() {
	for _, v := range r.connections {
		v.disconnect()
	}
}

// guestWork is what a step does on one machine.
type guestWork func(context.Context, *connection) error

func runsInGuests(step machinefile.Step) bool { return step.Shell != nil || step.File != nil }

// inGuests runs a shell or file step, and marks each machine as it passes. It returns those that have not.
func (r *run) inGuests(ctx context.Context, step machinefile.Step, hosts []string) (left []string, err error) {
	work, err := r.work(step)
	if err != nil {
		return hosts, err
	}
	// The others' scripts may be waiting for a machine that is lost, so they end with it.
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	phase := tasks.Phase{Machines: hosts, Limit: guestLimit, After: map[string][]string{}}
	for i := 1; i < len(hosts) && step.Serial; i++ {
		phase.After[hosts[i]] = hosts[i-1 : i]
	}
	outcomes := phase.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		started, v := time.Now(), r.connections[name]
		var err error
		if before := phase.After[name]; len(before) > 0 {
			err = r.share(ctx, []string{before[0], name})
		}
		if err == nil {
			err = work(ctx, v)
		}
		if errors.As(err, new(*guest.LostError)) {
			end(err)
		}
		if len(r.connections) > guestLimit {
			v.disconnect() // one for each machine would use up the file descriptors
		}
		if err == nil {
			err = r.mark(step, []string{name}, passed)
		}
		if err != nil && ctx.Err() == nil {
			r.Emit(event.Event{Kind: event.Failed, Machine: name, Name: step.Name, Message: err.Error(), Elapsed: time.Since(started)})
			_, _ = fmt.Fprintf(r.log, "%s: failed: %v\n", name, err)
		}
		return err
	})
	for _, o := range outcomes {
		if o.Err != nil {
			left = append(left, o.Machine)
		}
	}
	if ctx.Err() != nil {
		return left, context.Cause(ctx)
	}
	return left, summarize(outcomes)
}

func (r *run) work(step machinefile.Step) (guestWork, error) {
	if step.File != nil {
		return r.watched(copyFile(*step.File)), nil
	}
	return r.shell(step.Name, *step.Shell)
}

func (r *run) watched(work guestWork) guestWork {
	return func(ctx context.Context, v *connection) error {
		return r.Guests.During(ctx, v.machine, func(ctx context.Context) error { return work(ctx, v) })
	}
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
