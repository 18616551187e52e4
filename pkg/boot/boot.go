// Package boot is the first phase of a run: it takes machines to ready, each in
// a goroutine of its own, and collects their outcomes on the barrier.
package boot

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"mctl/pkg/barrier"
	"mctl/pkg/debuglog"
	"mctl/pkg/event"
	"mctl/pkg/hypervisor"
)

// A Task is the work on one machine.
type Task struct {
	Name string
	// After names other tasks, which must succeed before this one starts.
	After []string
	// Quiet keeps the task out of the events.
	Quiet bool
	// Run tells stage what it is doing. It must end soon after ctx does.
	Run func(ctx context.Context, stage func(string)) (barrier.Host, error)
}

// A Phase is tasks that run side by side.
type Phase struct {
	Name string // what is done, such as "boot"
	Goal string // what a machine is afterwards, such as "ready"
	// Limit bounds how many tasks run at once.
	Limit int
	// Reversed says that After names the machines that depend on a task's.
	Reversed bool
	Tasks    []Task
	Emit     event.Sink
}

// DefaultLimit returns how many machines a host boots well at once. An emulated
// boot keeps a core busy, so more of them would only each come nearer to its
// timeout; an accelerated one mostly waits.
func DefaultLimit(p hypervisor.Platform) int {
	if p.KVM {
		return 4 * p.Cores
	}
	return 2 * p.Cores
}

// Run runs every task and returns when all have ended. A failure cancels
// nothing: it only keeps the tasks that wait for it from starting.
func (p Phase) Run(ctx context.Context) barrier.Roster {
	var names, shown []string
	for _, t := range p.Tasks {
		if names = append(names, t.Name); !t.Quiet {
			shown = append(shown, t.Name)
		}
	}
	if len(shown) > 0 {
		p.Emit(event.Event{Kind: event.Phase, Name: p.Name, Machines: shown})
	}
	outcomes := barrier.New(names)
	// Not errgroup's own limit: a task that waits for others must not hold a turn.
	turns := semaphore.NewWeighted(int64(max(1, p.Limit)))
	var group errgroup.Group
	start := func(t Task, admit func() error) {
		group.Go(func() error {
			p.run(ctx, outcomes, t, admit, func() { turns.Release(1) })
			return nil
		})
	}
	for _, t := range p.Tasks {
		if len(t.After) > 0 {
			start(t, func() error {
				p.emit(t, event.Event{Kind: event.Stage, Name: "waiting for " + someOf(t.After)})
				if name, failed := outcomes.FirstFailure(t.After); failed {
					return &DependencyError{t.Name, name, p.Reversed}
				}
				return turns.Acquire(ctx, 1)
			})
		}
	}
	for _, t := range p.Tasks {
		if len(t.After) == 0 {
			// Turns are taken here, so that machines start in the file's order.
			err := turns.Acquire(ctx, 1)
			start(t, func() error { return err })
		}
	}
	_ = group.Wait() // the outcomes are on the barrier
	return outcomes.Wait()
}

func someOf(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func (p Phase) run(ctx context.Context, outcomes *barrier.Barrier, t Task, admit func() error, release func()) {
	// A machine's time starts with its turn.
	refused := admit()
	started := time.Now()
	if refused == nil {
		defer release()
	}
	var address string
	// Deferred, so that the end is told however the task ends.
	defer func() { p.emit(t, p.ending(ctx, t, outcomes.Outcome(t.Name), address, time.Since(started))) }()
	_ = outcomes.Resolve(t.Name, func() (barrier.Host, error) {
		if refused != nil {
			return barrier.Host{}, refused
		}
		var current string
		host, err := t.Run(debuglog.About(ctx, t.Name), func(stage string) {
			if stage != current {
				current = stage
				p.emit(t, event.Event{Kind: event.Stage, Name: stage, Elapsed: time.Since(started)})
			}
		})
		if host.IP.IsValid() {
			address = host.IP.String()
		}
		host.Elapsed = time.Since(started)
		return host, err
	})
}

func (p Phase) ending(ctx context.Context, t Task, err error, address string, elapsed time.Duration) event.Event {
	end := event.Event{Kind: event.Done, Name: p.Goal, Message: address, Elapsed: elapsed}
	if err != nil {
		line, _, _ := strings.Cut(err.Error(), "\n")
		end.Kind, end.Name, end.Message = event.Failed, "", strings.TrimPrefix(line, t.Name+" ")
		if ctx.Err() != nil {
			end.Message = "interrupted"
		}
	}
	return end
}

func (p Phase) emit(t Task, e event.Event) {
	if e.Machine = t.Name; !t.Quiet {
		p.Emit(e)
	}
}

// A DependencyError says that a machine was left alone because another failed.
type DependencyError struct {
	Machine, Dependency string
	reversed            bool
}

func (e *DependencyError) Error() string {
	if e.reversed {
		return fmt.Sprintf("%s was left as it is: %s depends on it, and failed", e.Machine, e.Dependency)
	}
	return fmt.Sprintf("%s was not started: it depends on %s, which failed", e.Machine, e.Dependency)
}
