package step

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"mctl/pkg/event"
	"mctl/pkg/guest"
)

// sideBySide begins each job once the earlier ones on its machines have passed. After a failure no
// other begins, and those that have begun run to their end.
func (r *Runner) sideBySide(ctx context.Context, jobs []Job) ([]event.Timing, error) {
	if len(jobs) == 1 {
		took, err := r.run(ctx, jobs[0])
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
		running.Go(func() {
			defer close(ended[i])
			for k, earlier := range jobs[:i] {
				if slices.ContainsFunc(earlier.Machines, func(name string) bool { return slices.Contains(j.Machines, name) }) {
					<-ended[k]
				}
			}
			if failed.Load() {
				return
			}
			if timings[i], errs[i] = r.run(ctx, j); errs[i] != nil {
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
