package provision

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
)

// batches yields each step with the parallel ones that follow it, unless it runs on the host.
func batches(steps []machinefile.Step) iter.Seq[[]machinefile.Step] {
	return func(yield func([]machinefile.Step) bool) {
		for len(steps) > 0 {
			n := 1
			for n < len(steps) && runsInGuests(steps[0]) && steps[n].Parallel {
				n++
			}
			if !yield(steps[:n]) {
				return
			}
			steps = steps[n:]
		}
	}
}

// runJobs begins each job once the earlier ones on its machines have passed. After a failure no
// other begins, and those that have begun run to their end.
func (r *run) runJobs(ctx context.Context, jobs []job) ([]event.Timing, error) {
	if len(jobs) == 1 {
		took, err := r.timed(ctx, jobs[0])
		return []event.Timing{took}, err
	}
	// A script may be waiting for a machine that is lost, so it ends with that.
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var (
		timings = make([]event.Timing, len(jobs))
		errs    = make([]error, len(jobs))
		ended   = make([]chan struct{}, len(jobs))
		failed  atomic.Bool
		running sync.WaitGroup
	)
	for i, j := range jobs {
		ended[i] = make(chan struct{})
		own := r.only(j)
		running.Go(func() {
			defer close(ended[i])
			for k, earlier := range jobs[:i] {
				if slices.ContainsFunc(earlier.hosts, func(name string) bool { return own.connections[name] != nil }) {
					<-ended[k]
				}
			}
			if failed.Load() {
				return
			}
			defer own.disconnect()
			if timings[i], errs[i] = own.timed(ctx, j); errs[i] != nil {
				failed.Store(true)
			}
			if errors.As(errs[i], new(*guest.LostError)) {
				end(errs[i])
			}
		})
	}
	running.Wait()
	return slices.DeleteFunc(timings, func(t event.Timing) bool { return t.Name == "" }), cmp.Or(errs...)
}

// only returns a run that touches no other machine than a job's, and so may go on beside others.
func (r *run) only(j job) *run {
	own := *r
	own.connections = map[string]*connection{}
	for _, name := range j.hosts {
		own.connections[name] = r.connections[name]
	}
	if r.Inputs != nil {
		inputs := r.Inputs(j.step.Name)
		own.Inputs = func(string) string { return inputs }
	}
	return &own
}

func (r *run) timed(ctx context.Context, j job) (event.Timing, error) {
	started := time.Now()
	err := r.step(ctx, j.step, j.hosts)
	return event.Timing{Name: j.step.Name, Elapsed: time.Since(started)}, err
}
