// Package tasks runs one job on many machines side by side. It is the one fan-out of mctl.
package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"mctl/pkg/debuglog"
	"mctl/pkg/event"
)

// DefaultLimit bounds work that costs the host little.
const DefaultLimit = 32

// A Job is the work on one machine. It tells stage what it is doing, and must end soon after ctx does.
type Job func(ctx context.Context, machine string, stage func(string)) error

// A Phase says on which machines a job runs, in which order, and how that is shown.
type Phase struct {
	Machines []string
	// After has, for a machine, the others on which the job must have passed first.
	After map[string][]string
	// Reversed says that After has the machines that depend on one, as when they are taken down.
	Reversed bool
	// Limit bounds how many jobs run at once. Zero is DefaultLimit.
	Limit int

	// Emit gets the phase's events. Without it there are none.
	Emit event.Sink
	Name string // what is done, such as "boot"
	Goal string // what a machine is afterwards, such as "ready"
	// Quiet has the machines that are left out of the events.
	Quiet map[string]bool
	// Details has what to show beside a machine that has reached the goal.
	Details map[string]string
}

// An Outcome is how a job ended on one machine.
type Outcome struct {
	Machine string
	Err     error
	Elapsed time.Duration // from its turn
}

// Outcomes are those of a phase, in the order of its machines.
type Outcomes []Outcome

// Passed returns the machines on which the job passed.
func (all Outcomes) Passed() (machines []string) {
	for _, o := range all {
		if o.Err == nil {
			machines = append(machines, o.Machine)
		}
	}
	return machines
}

// A MachineError is an error whose message names its machine.
type MachineError interface {
	error
	NamesMachine()
}

// Err joins the failures, each with the name of its machine.
func (all Outcomes) Err() error {
	var failures []error
	for _, o := range all {
		if _, named := errors.AsType[MachineError](o.Err); named {
			failures = append(failures, o.Err)
		} else if o.Err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", o.Machine, o.Err))
		}
	}
	return errors.Join(failures...)
}

// Run runs the job on every machine, and returns when all have ended, also by a panic. A failure
// cancels nothing: it only keeps the jobs that wait for it from starting.
func (p Phase) Run(ctx context.Context, job Job) Outcomes {
	shown := slices.DeleteFunc(slices.Clone(p.Machines), func(name string) bool { return p.Quiet[name] })
	if len(shown) > 0 && p.Emit != nil {
		p.Emit(event.Event{Kind: event.Phase, Name: p.Name, Machines: shown})
	}
	results := newSlots(p.Machines)
	// Not errgroup's own limit: a job that waits for others must not hold a turn.
	turns := semaphore.NewWeighted(int64(cmp.Or(p.Limit, DefaultLimit)))
	var group sync.WaitGroup
	run := func(name string, refusal error) {
		if refusal == nil {
			defer turns.Release(1)
		}
		results.resolve(name, func(started time.Time) error {
			if refusal != nil {
				return refusal
			}
			return job(debuglog.About(ctx, name), name, p.stages(name, started))
		}, func(o Outcome) { p.emit(name, p.ending(ctx, o)) })
	}
	takeTurn := func() error {
		if turns.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		return nil
	}
	for _, name := range p.Machines {
		if after := p.After[name]; len(after) > 0 {
			group.Go(func() {
				p.emit(name, event.Event{Kind: event.Stage, Name: "waiting for " + someOf(after)})
				if other, failed := results.firstFailure(after); failed {
					run(name, &DependencyError{name, other, p.Reversed})
				} else {
					run(name, takeTurn())
				}
			})
		}
	}
	for _, name := range p.Machines {
		if len(p.After[name]) == 0 {
			// Turns are taken here, so that machines start in the given order.
			refusal := takeTurn()
			group.Go(func() { run(name, refusal) })
		}
	}
	group.Wait()
	outcomes := make(Outcomes, len(p.Machines))
	for i, name := range p.Machines {
		outcomes[i] = results.wait(name)
	}
	return outcomes
}

func someOf(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// stages returns a function that reports each change of a machine's stage.
func (p Phase) stages(machine string, started time.Time) func(string) {
	var current string
	return func(stage string) {
		if stage != current {
			current = stage
			p.emit(machine, event.Event{Kind: event.Stage, Name: stage, Elapsed: time.Since(started)})
		}
	}
}

func (p Phase) ending(ctx context.Context, o Outcome) event.Event {
	switch {
	case o.Err == nil:
		return event.Event{Kind: event.Done, Name: p.Goal, Message: p.Details[o.Machine], Elapsed: o.Elapsed}
	case ctx.Err() != nil:
		return event.Event{Kind: event.Failed, Message: "interrupted", Elapsed: o.Elapsed}
	}
	line, _, _ := strings.Cut(o.Err.Error(), "\n")
	return event.Event{Kind: event.Failed, Message: strings.TrimPrefix(line, o.Machine+" "), Elapsed: o.Elapsed}
}

func (p Phase) emit(machine string, e event.Event) {
	if p.Emit != nil && !p.Quiet[machine] {
		e.Machine = machine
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

// NamesMachine makes it a MachineError.
func (*DependencyError) NamesMachine() {}

// Cleanup returns a context for undoing work after ctx may have been cancelled. It lasts for grace
// beyond that, because Ctrl-C has to be quick. What is left then is the next command's to undo.
func Cleanup(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	cleanup, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return cleanup, func() { stop(); cancel() }
}
