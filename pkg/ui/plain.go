package ui

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"mctl/pkg/event"
)

const (
	// plainProgressInterval is the least time between two lines about one
	// transfer.
	plainProgressInterval = 5 * time.Second
	// mostNames is how many machines a heading names before it counts them.
	mostNames = 8
)

// plain writes a line for each change, and never moves the cursor.
type plain struct {
	still
	palette
	stderr   io.Writer
	output   output
	stages   map[string]stage // by machine
	progress throttle
}

type stage struct {
	text  string
	since time.Time // by the events' Elapsed, or else the machine's first stage
}

func newPlain(opts Options) *plain {
	return &plain{
		palette:  palette(opts.Color),
		stderr:   opts.Stderr,
		output:   output{w: opts.Stdout},
		stages:   make(map[string]stage),
		progress: newThrottle(plainProgressInterval),
	}
}

func (p *plain) show(e event.Event, now time.Time) {
	if e.Kind == event.Output {
		p.output.write(e.Machine, e.Message)
	} else if line := p.line(e, now); line != "" {
		fmt.Fprintln(p.stderr, line)
	}
}

func (p *plain) close(time.Time) { p.output.endPrefixedLine() }

// line returns what to print for e, or nothing if e is no news.
func (p *plain) line(e event.Event, now time.Time) string {
	name, took := oneLine(e.Name), duration(e.Elapsed)
	switch e.Kind {
	case event.Warning:
		return p.paint(yellow, "warning:") + " " + about(e.Machine, paragraph(e.Message))
	case event.Progress:
		if !p.progress.admit(e, now) {
			return ""
		}
		return transferName(e) + ": " + transferAmount(e)
	case event.Phase:
		clear(p.stages)
		return p.heading(name, e.Machines)
	case event.Stage:
		return p.stageLine(e, now)
	case event.Done:
		return about(e.Machine, p.paint(green, cmp.Or(name, "done"))+" in "+took+suffix(e.Message))
	case event.Failed:
		return about(e.Machine, p.paint(red, "failed")+" after "+took+suffix(e.Message))
	case event.Step:
		clear(p.stages)
		return p.heading("step "+name, e.Machines)
	case event.StepDone:
		return "step " + name + ": " + p.paint(green, "done") + " in " + took + suffix(e.Message)
	case event.StepFailed:
		return "step " + name + ": " + p.paint(red, "failed") + " after " + took + suffix(e.Message)
	case event.Summary:
		return p.summary(e)
	default:
		return about(e.Machine, paragraph(e.Message))
	}
}

func (p *plain) heading(title string, machines []string) string {
	names := strings.Join(machines, ", ")
	if len(machines) > mostNames {
		names = fmt.Sprintf("%d machines", len(machines))
	}
	return p.paint(bold, "==> "+title) + suffix(names)
}

func (p *plain) stageLine(e event.Event, now time.Time) string {
	current, begun := p.stages[e.Machine]
	if !begun || e.Elapsed > 0 {
		current.since = now.Add(-e.Elapsed)
	}
	text := oneLine(e.Name)
	if text == current.text {
		return ""
	}
	p.stages[e.Machine] = stage{text, current.since}
	return about(e.Machine, text+" "+p.paint(faint, "("+duration(now.Sub(current.since))+")"))
}

func (p *plain) summary(e event.Event) string {
	parts := make([]string, len(e.Timings))
	for i, t := range e.Timings {
		parts[i] = t.Name + " " + duration(t.Elapsed)
	}
	times := duration(e.Elapsed) + suffix(strings.Join(parts, ", "))
	return p.paint(bold, cmp.Or(oneLine(e.Message), "done")) + " (" + times + ")"
}
