// Package event describes what happened during an operation, as values.
// Operations emit events; package ui decides how they look.
package event

import (
	"fmt"
	"time"
)

// Kind says what an Event reports, and so which of its fields are set. The
// values appear in --json output.
type Kind string

// The kinds of event.
const (
	// Notice is something to know, in Message.
	Notice Kind = "notice"
	// Warning is something that may need action, in Message.
	Warning Kind = "warning"
	// Detail is something in Message that only --verbose shows: what was chosen, or
	// why Machine is still waited for.
	Detail Kind = "detail"
	// Progress says that Done of Total bytes of the transfer Name are through.
	Progress Kind = "progress"
	// Phase begins the work called Name on Machines. Each of them then gets any
	// number of Stage events and one Done or Failed.
	Phase Kind = "phase"
	// Stage says that Machine has moved on to the stage Name.
	Stage Kind = "stage"
	// Done says that Machine ended the phase after Elapsed, in the condition
	// Name ("ready", "destroyed"), with any detail in Message.
	Done Kind = "done"
	// Failed says that Machine failed after Elapsed. Message says why in one
	// line; the operation's error has the rest.
	Failed Kind = "failed"
	// Step begins the provisioning step Name on Machines.
	Step Kind = "step"
	// Output is text in Message that the step Name printed, for Machine if that
	// is set. It ends with a newline unless it is a prompt.
	Output Kind = "output"
	// StepDone says that the step Name passed after Elapsed.
	StepDone Kind = "step_done"
	// StepFailed says that the step Name failed after Elapsed, for the reason in
	// Message.
	StepFailed Kind = "step_failed"
	// Summary ends an operation that took Elapsed, with its outcome in Message
	// and the time of each part in Timings.
	Summary Kind = "summary"
	// Begin comes before the other events of its Scope, and End after them. End has the outcome in Name
	// ("passed", "failed", "skipped") and the time in Elapsed, and why it has not passed in Message.
	Begin Kind = "begin"
	End   Kind = "end"
)

// OfCache is the Name of the notices and warnings that say what the cache has done, and why.
const OfCache = "cache"

// An Event is one thing that happened.
type Event struct {
	Kind        Kind
	Machine     string
	Machines    []string
	Name        string
	Message     string
	Done, Total int64
	Elapsed     time.Duration
	Timings     []Timing
	// Scope names the leg or scenario, in a test that has any.
	Scope string
}

// A Timing is how long one part of an operation took.
type Timing struct {
	Name    string
	Elapsed time.Duration
}

// A Sink takes events. Any goroutine may call it.
type Sink func(Event)

// Discard is the Sink that drops every event.
func Discard(Event) {}

// Within returns a sink that gives every event a scope.
func (s Sink) Within(scope string) Sink {
	return func(e Event) {
		e.Scope = scope
		s(e)
	}
}

// Notice emits a Notice.
func (s Sink) Notice(format string, args ...any) {
	s(Event{Kind: Notice, Message: fmt.Sprintf(format, args...)})
}

// Warn emits a Warning.
func (s Sink) Warn(format string, args ...any) {
	s(Event{Kind: Warning, Message: fmt.Sprintf(format, args...)})
}

// Detail emits a Detail.
func (s Sink) Detail(format string, args ...any) {
	s(Event{Kind: Detail, Message: fmt.Sprintf(format, args...)})
}

// A WriterFunc is an io.Writer for work that reports what passes through it, as Progress or Output.
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }
