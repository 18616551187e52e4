package ui

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"mctl/pkg/event"
)

// A Timeline records where a run's time goes, by machine and stage.
type Timeline struct {
	began time.Time
	mu    sync.Mutex
	lanes []*lane
}

// A lane is one row: a machine, or the work on the whole lab.
type lane struct {
	name  string
	spans []span
}

type span struct {
	stage    string
	from, to time.Duration
	open     bool
}

const labLane = "(lab)"

// NewTimeline starts the clock.
func NewTimeline() *Timeline { return newTimeline(time.Now()) }

func newTimeline(now time.Time) *Timeline {
	return &Timeline{began: now, lanes: []*lane{{labLane, []span{{stage: "preparing", open: true}}}}}
}

// Tap returns a sink that records events and passes them on.
func (t *Timeline) Tap(next event.Sink) event.Sink {
	return func(e event.Event) {
		t.record(e, time.Now())
		next(e)
	}
}

func (t *Timeline) record(e event.Event, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := now.Sub(t.began)
	switch e.Kind {
	case event.Phase:
		t.lane(labLane).enter("", at)
		for _, machine := range e.Machines {
			t.lane(machine).enter("waiting for its turn", at)
		}
	case event.Stage:
		t.lane(e.Machine).enter(e.Name, at)
	case event.Done, event.Failed:
		t.lane(e.Machine).enter("", at)
	case event.Step:
		t.lane(labLane).enter("step "+e.Name, at)
	case event.StepDone, event.StepFailed:
		t.lane(labLane).enter("", at)
	}
}

func (t *Timeline) lane(name string) *lane {
	i := slices.IndexFunc(t.lanes, func(l *lane) bool { return l.name == name })
	if i < 0 {
		i = len(t.lanes)
		t.lanes = append(t.lanes, &lane{name: name})
	}
	return t.lanes[i]
}

// enter ends the lane's stage, and begins another unless that is empty.
func (l *lane) enter(stage string, at time.Duration) {
	if last := len(l.spans) - 1; last >= 0 && l.spans[last].open {
		l.spans[last].to, l.spans[last].open = at, false
	}
	if stage != "" {
		l.spans = append(l.spans, span{stage: oneLine(stage), from: at, open: true})
	}
}

// Print draws the run so far, as wide as w's terminal allows.
func (t *Timeline) Print(w io.Writer) {
	fmt.Fprint(w, t.draw(time.Now(), min(Columns(w), 120)))
}

func (t *Timeline) draw(now time.Time, columns int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	total := now.Sub(t.began)
	names := 0 // the width of their column
	var stages []string
	for _, l := range t.lanes {
		l.enter("", total)
		names = max(names, width(l.name))
		for _, s := range l.spans {
			if !slices.Contains(stages, s.stage) {
				stages = append(stages, s.stage)
			}
		}
	}
	cells := max(10, columns-names-4)
	var text strings.Builder
	fmt.Fprintf(&text, "\n%*s 0%*s\n", names, "", cells+1, duration(total))
	for _, l := range t.lanes {
		bar := []byte(strings.Repeat(" ", cells))
		for i := range bar {
			middle := total * time.Duration(2*i+1) / time.Duration(2*cells)
			if j := slices.IndexFunc(l.spans, func(s span) bool { return s.from <= middle && middle < s.to }); j >= 0 {
				bar[i] = mark(slices.Index(stages, l.spans[j].stage))
			}
		}
		fmt.Fprintf(&text, "%s |%s|\n", pad(l.name, names), bar)
	}
	text.WriteString("\n")
	for i, stage := range stages {
		fmt.Fprintf(&text, "%c  %s\n", mark(i), t.legend(stage))
	}
	return text.String()
}

func mark(stage int) byte {
	const marks = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ*"
	return marks[min(stage, len(marks)-1)]
}

// legend says how long a stage took, in the lanes that have it.
func (t *Timeline) legend(stage string) string {
	var sum, longest time.Duration
	var slowest string
	lanes := 0
	for _, l := range t.lanes {
		var spent time.Duration
		for _, s := range l.spans {
			if s.stage == stage {
				spent += max(1, s.to-s.from)
			}
		}
		if spent > 0 {
			sum += spent
			lanes++
		}
		if spent > longest {
			longest, slowest = spent, l.name
		}
	}
	if lanes == 1 {
		return stage + ": " + duration(sum)
	}
	return fmt.Sprintf("%s: %s on average, %s at most (%s)", stage, duration(sum/time.Duration(lanes)), duration(longest), slowest)
}
