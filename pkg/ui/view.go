// Package ui shows events: as a live view on a terminal, as plain lines
// elsewhere, or as JSON. It also has the tables and the question that commands
// print.
package ui

import (
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"mctl/pkg/event"
)

// frameInterval is the time between two frames of the live view.
const frameInterval = 125 * time.Millisecond

// Options say where and how a View shows events.
type Options struct {
	// Stdout gets what steps print, or with JSON every event. Stderr gets
	// progress, and the live view if it is a terminal and TERM is not dumb.
	Stdout, Stderr io.Writer
	JSON           bool
	Color          bool
	// Verbose shows Detail events, and keeps a line for every stage above the
	// live view.
	Verbose bool
	// Plain does without the live view, for when something else writes to Stderr too.
	Plain bool
	// Heartbeat breaks a long silence with a notice, wherever there is no live view.
	Heartbeat bool
}

// A renderer is one way to show events. Only the View's goroutine calls it.
type renderer interface {
	show(e event.Event, now time.Time)
	// animated reports whether the renderer wants calls of frame.
	animated() bool
	frame(now time.Time)
	close(now time.Time)
}

// static is embedded by the renderers that draw no frames.
type static struct{}

func (static) animated() bool  { return false }
func (static) frame(time.Time) {}

// A View shows events. Its one goroutine does all the writing.
type View struct {
	verbose bool
	events  chan event.Event
	shown   chan struct{} // answers each event
	closing chan struct{}
	closed  chan struct{}
	once    sync.Once
}

// New starts a View. The caller must Close it.
func New(opts Options) *View {
	var r renderer
	switch {
	case opts.JSON:
		r = newJSONLines(opts.Stdout)
	case IsTerminal(opts.Stderr) && os.Getenv("TERM") != "dumb" && !opts.Plain:
		return start(&apart{renderer: newLive(opts, func() size { return terminalSize(opts.Stderr) })}, opts.Verbose)
	default:
		r = newPlain(opts)
	}
	if opts.Heartbeat {
		r = newHeartbeat(r, time.Now())
	}
	if !opts.JSON {
		r = &apart{renderer: r}
	}
	return start(r, opts.Verbose)
}

func start(r renderer, verbose bool) *View {
	v := &View{
		verbose: verbose,
		events:  make(chan event.Event),
		shown:   make(chan struct{}),
		closing: make(chan struct{}),
		closed:  make(chan struct{}),
	}
	go v.run(r)
	return v
}

// Emit shows e. Any goroutine may call it. What e prints has been written when
// Emit returns, so a prompt that follows cannot overtake it. After Close, Emit
// does nothing.
func (v *View) Emit(e event.Event) {
	if e.Kind == event.Detail && !v.verbose {
		return
	}
	// After Ctrl-C, any error may end in "context canceled", which means nothing to a user.
	if e.Kind != event.Output {
		e.Message = strings.ReplaceAll(e.Message, context.Canceled.Error(), "interrupted")
	}
	select {
	case v.events <- e:
		<-v.shown
	case <-v.closed:
	}
}

// Close leaves the view in its final state. It may be called more than once.
func (v *View) Close() {
	v.once.Do(func() { close(v.closing) })
	<-v.closed
}

func (v *View) run(r renderer) {
	defer close(v.closed)
	var nextFrame <-chan time.Time
	for {
		if nextFrame == nil && r.animated() {
			nextFrame = time.After(frameInterval)
		}
		select {
		case e := <-v.events:
			r.show(e, time.Now())
			v.shown <- struct{}{}
		case <-nextFrame:
			nextFrame = nil
			r.frame(time.Now())
		case <-v.closing:
			r.close(time.Now())
			return
		}
	}
}
