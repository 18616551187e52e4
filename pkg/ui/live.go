package ui

import (
	"fmt"
	"io"
	"strings"
	"time"

	"mctl/pkg/event"
)

// Between frames the cursor rests at the top of the block rather than below it.
// The way back to the top would otherwise depend on whether a resized terminal
// has rewrapped the lines, which some do and some do not.
const (
	eraseRight = "\x1b[K"
	// eraseBelow starts one column in, because tmux takes an erasure from the
	// screen's corner for `clear` and saves the screen in its history.
	eraseBelow = "\r\x1b[K \x1b[J\r"
	// With wrapping off a line takes one row, even if the terminal and the width
	// tables disagree about a character.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	cursorUp        = "\x1b[%dA"
)

// live keeps a block of changing lines below the plain ones. It neither hides
// the cursor nor changes the terminal's mode, so a crash leaves nothing to undo.
type live struct {
	plain    *plain
	terminal io.Writer
	size     func() size
	// shared is true if what steps print lands on the terminal too.
	shared  bool
	verbose bool

	board   board
	drawn   bool // the block is on the screen
	steps   int  // how many are running; the terminal belongs to them
	midLine bool // a step's text, such as a prompt, has not ended its line
}

func newLive(opts Options, size func() size) *live {
	return &live{plain: newPlain(opts), terminal: opts.Stderr, size: size, shared: IsTerminal(opts.Stdout), verbose: opts.Verbose}
}

func (l *live) show(e event.Event, now time.Time) {
	switch e.Kind {
	case event.Output:
		l.passOutput(e)
	case event.Phase, event.Step, event.StepDone, event.StepFailed, event.Summary, event.Begin, event.End:
		l.finalize(now)
		l.print(l.plain.line(e, now))
		if e.Kind == event.Step {
			l.steps++
		} else {
			l.steps = max(l.steps-1, 0)
		}
		if e.Kind == event.Phase {
			l.board = newBoard(e.Machines)
			l.frame(now)
		}
	default:
		if !l.updateBoard(e, now) {
			l.print(l.plain.line(e, now))
			l.frame(now)
		}
		if l.board.ended() {
			l.finalize(now)
		}
	}
}

// updateBoard records e on the board, and reports whether e needs no line of its own. The next
// frame shows it, so a flood of events costs no drawing.
func (l *live) updateBoard(e event.Event, now time.Time) bool {
	if l.steps > 0 {
		return false
	}
	switch e.Kind {
	case event.Progress:
		l.board.transfer(e)
		if transferEnded(e) {
			l.erase()
		}
		return !transferEnded(e)
	case event.Stage:
		return l.board.advance(e, oneLine(e.Name), now) && !l.verbose
	case event.Done, event.Failed:
		return l.board.end(e)
	default:
		return false
	}
}

func (l *live) passOutput(e event.Event) {
	if l.shared {
		l.erase()
	}
	l.plain.output.write(e.Machine, e.Message)
	l.midLine = l.shared && l.plain.output.midLine
}

func (l *live) animated() bool { return !l.board.empty() && !l.midLine }

func (l *live) frame(now time.Time) {
	if !l.animated() {
		return
	}
	// The last row and column stay free, so that the block never scrolls itself.
	screen := l.size()
	rows := l.board.fit(screen.rows-1, now)
	var b strings.Builder
	b.WriteString(wrapOff + "\r")
	for _, line := range layOut(rows, screen.columns-1, l.plain.palette) {
		b.WriteString(line + eraseRight + "\r\n")
	}
	b.WriteString(eraseBelow + wrapOn)
	if len(rows) > 0 {
		fmt.Fprintf(&b, cursorUp, len(rows))
	}
	l.write(b.String())
	l.drawn = true
}

// finalize replaces the block by its final state, whole however small the screen.
func (l *live) finalize(now time.Time) {
	l.erase()
	l.print(strings.Join(layOut(l.board.final(now), unlimited, l.plain.palette), "\n"))
	l.board = board{}
}

func (l *live) close(now time.Time) {
	l.finalize(now)
	l.endLine()
	l.plain.close(now)
}

// print writes lines that stay, where the block was.
func (l *live) print(text string) {
	if text != "" {
		l.erase()
		l.endLine()
		l.write(text + "\n")
	}
}

func (l *live) erase() {
	if l.drawn {
		l.write(eraseBelow)
		l.drawn = false
	}
}

func (l *live) endLine() {
	if l.midLine {
		l.write("\n")
		l.midLine, l.plain.output.midLine = false, false
	}
}

// write ignores failure: an operation goes on when its terminal is gone.
func (l *live) write(text string) { _, _ = io.WriteString(l.terminal, text) }
