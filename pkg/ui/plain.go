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
	// maxNames is how many machines a heading names before it counts them.
	maxNames = 8
)

// plain writes a line for each change, and never moves the cursor.
type plain struct {
	static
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

// line returns what to print for e, or nothing if e adds nothing new.
func (p *plain) line(e event.Event, now time.Time) string {
	name, took := oneLine(e.Name), duration(e.Elapsed)
	switch e.Kind {
	case event.Warning:
		return p.paint(yellow, "warning:") + " " + withMachine(e.Machine, paragraph(e.Message))
	case event.Progress:
		if !p.progress.allow(e, now) {
			return ""
		}
		return transferName(e) + ": " + transferAmount(e)
	case event.Phase:
		clear(p.stages)
		return p.heading(name, e.Machines)
	case event.Stage:
		return p.stageLine(e, now)
	case event.Done:
		return withMachine(e.Machine, p.paint(green, cmp.Or(name, "done"))+" in "+took+suffix(e.Message))
	case event.Failed:
		return withMachine(e.Machine, p.paint(red, "failed")+" after "+took+suffix(e.Message))
	case event.Step:
		clear(p.stages)
		return p.heading("step "+name, e.Machines)
	case event.StepDone:
		return "step " + name + ": " + p.paint(green, "done") + " in " + took + suffix(e.Message)
	case event.StepFailed:
		return "step " + name + ": " + p.paint(red, "failed") + " after " + took + suffix(e.Message)
	case event.Begin:
		return "\n" + p.paint(bold, "=== "+oneLine(e.Scope))
	case event.End:
		outcome := p.paint(map[string]color{"passed": green, "failed": red}[e.Name], name)
		return strings.TrimSpace(p.paint(bold, "--- "+oneLine(e.Scope)+":") + " " + outcome + " (" + took + ")\n" + paragraph(e.Message))
	case event.Summary:
		return p.summary(e)
	default:
		return withMachine(e.Machine, paragraph(e.Message))
	}
}

func (p *plain) heading(title string, machines []string) string {
	names := strings.Join(machines, ", ")
	if len(machines) > maxNames {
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
	return withMachine(e.Machine, text+" "+p.paint(faint, "("+duration(now.Sub(current.since))+")"))
}

func (p *plain) summary(e event.Event) string {
	parts := make([]string, len(e.Timings))
	for i, t := range e.Timings {
		parts[i] = t.Name + " " + duration(t.Elapsed)
	}
	times := duration(e.Elapsed) + suffix(strings.Join(parts, ", "))
	return p.paint(bold, cmp.Or(oneLine(e.Message), "done")) + " (" + times + ")"
}

// output passes on what steps print, with the machine's name before each line
// that is one machine's.
type output struct {
	w       io.Writer
	midLine bool
	machine string // whose text came last
}

func (o *output) write(machine, text string) {
	var b strings.Builder
	for line := range strings.Lines(text) {
		switch {
		case !o.midLine:
			b.WriteString(withMachine(machine, line))
		case machine != o.machine:
			b.WriteString("\n" + withMachine(machine, line))
		default:
			b.WriteString(line)
		}
		o.machine, o.midLine = machine, !strings.HasSuffix(line, "\n")
	}
	_, _ = io.WriteString(o.w, b.String())
}

// endPrefixedLine ends a machine's unfinished line. Text without a prefix is
// passed on unchanged.
func (o *output) endPrefixedLine() {
	if o.midLine && o.machine != "" {
		o.write(o.machine, "\n")
	}
}
