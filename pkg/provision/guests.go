package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
)

// guestLimit bounds how many machines a shell or file step runs on at once. It
// is generous because the scripts of a cluster may wait for one another.
const guestLimit = 64

// A visit is one machine's connection, which in a lab of up to guestLimit lasts
// from step to step. During a step it belongs to that machine's goroutine.
type visit struct {
	machine, user string
	login         func(ctx context.Context, machine string) (*ssh.Client, error)
	client        *ssh.Client // nil while not logged in
}

func (v *visit) connect(ctx context.Context) (_ *ssh.Client, err error) {
	if v.client == nil {
		if v.client, err = v.login(ctx, v.machine); err != nil {
			return nil, fmt.Errorf("cannot log in: %w", err)
		}
	}
	return v.client, nil
}

func (v *visit) disconnect() {
	if v.client != nil {
		v.client.Close()
		v.client = nil
	}
}

func (r *run) disconnect() {
	for _, v := range r.visits {
		v.disconnect()
	}
}

// guestWork is what a step does on one machine.
type guestWork func(context.Context, *visit) error

// inGuests runs a shell or file step, and marks each machine as it passes.
func (r *run) inGuests(ctx context.Context, step machinefile.Step, hosts []string) error {
	work, err := r.work(step)
	if err != nil {
		return err
	}
	// The others' scripts may be waiting for a machine that is lost, so they end with it.
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	failed := make([]error, len(hosts))
	one := func(i int) error {
		started := time.Now()
		v := r.visits[hosts[i]]
		err := work(ctx, v)
		if errors.As(err, new(*guest.LostError)) {
			end(err)
		}
		if len(r.visits) > guestLimit {
			v.disconnect() // one for each machine would use up the file descriptors
		}
		if err == nil {
			err = r.mark(step, hosts[i:i+1], true)
		}
		if failed[i] = err; err != nil && ctx.Err() == nil {
			r.Emit(event.Event{Kind: event.Failed, Machine: hosts[i], Name: step.Name, Message: err.Error(), Elapsed: time.Since(started)})
			_, _ = fmt.Fprintf(r.log, "%s: failed: %v\n", hosts[i], err)
		}
		return err
	}
	var group errgroup.Group
	group.SetLimit(guestLimit)
	var unreached []string
	for i := range hosts {
		if !step.Serial {
			group.Go(func() error { return one(i) })
		} else if one(i) != nil {
			unreached = hosts[i+1:]
			break
		}
	}
	_ = group.Wait() // the failures are in failed
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return summarize(hosts, failed, unreached)
}

func (r *run) work(step machinefile.Step) (guestWork, error) {
	if step.File != nil {
		return r.watched(copyFile(*step.File)), nil
	}
	return r.shell(step.Name, *step.Shell)
}

func (r *run) watched(work guestWork) guestWork {
	return func(ctx context.Context, v *visit) error {
		return r.Watch.During(ctx, v.machine, func(ctx context.Context) error { return work(ctx, v) })
	}
}

// summarize names together the machines that failed alike.
func summarize(hosts []string, failed []error, unreached []string) error {
	var reasons []string
	machines := map[string][]string{}
	for i, err := range failed {
		if err == nil {
			continue
		}
		reason := err.Error()
		if machines[reason] == nil {
			reasons = append(reasons, reason)
		}
		machines[reason] = append(machines[reason], hosts[i])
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
