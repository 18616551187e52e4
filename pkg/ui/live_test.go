package ui

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"mctl/pkg/event"
)

// A console is a View on a pseudo-terminal, and all that it has written there.
type console struct {
	*View
	t           *testing.T
	master, tty *os.File
	drained     chan struct{}

	mu  sync.Mutex
	raw strings.Builder
}

func newConsole(t *testing.T, terminalType string, s size) *console {
	t.Setenv("TERM", terminalType)
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	c := &console{t: t, master: master, tty: tty, drained: make(chan struct{})}
	c.resize(s)
	go func() {
		defer close(c.drained)
		_, _ = io.Copy(c, master)
	}()
	c.View = New(Options{Stdout: tty, Stderr: tty, Color: true})
	t.Cleanup(func() { c.finish() })
	return c
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw.Write(p)
}

func (c *console) written() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw.String()
}

func (c *console) resize(s size) {
	if err := pty.Setsize(c.tty, &pty.Winsize{Cols: uint16(s.columns), Rows: uint16(s.rows)}); err != nil {
		c.t.Fatal(err)
	}
}

func (c *console) finish() string {
	c.Close()
	c.tty.Close()
	<-c.drained
	c.master.Close()
	return c.written()
}

// await waits until the whole screen matches, with * for a spinner and T for
// any time.
func (c *console) await(want string) {
	c.t.Helper()
	pattern := strings.NewReplacer(`\*`, `[⠀-⣿]`, " T ", ` +[0-9.ms]+ `).Replace(regexp.QuoteMeta(want))
	matches := regexp.MustCompile("^" + pattern + "$").MatchString
	for deadline := time.Now().Add(time.Minute); !matches(screen(c.t, c.written())); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("got:\n%s\nwant:\n%s", screen(c.t, c.written()), want)
		}
	}
}

// screen plays raw on an endless terminal. It fails on an escape sequence that
// it does not know, such as the one that hides the cursor.
func screen(t *testing.T, raw string) string {
	lines, x, y := [][]rune{nil}, 0, 0
	for _, token := range regexp.MustCompile(`(?s)\x1b\[([?0-9]*)([a-zA-Z])|.`).FindAllStringSubmatch(raw, -1) {
		switch text, command := token[0], token[2]; {
		case command == "m" || text == wrapOff || text == wrapOn:
		case command == "A":
			n, _ := strconv.Atoi(token[1])
			y -= max(n, 1)
		case command == "J":
			lines = lines[:y+1]
			fallthrough
		case command == "K":
			lines[y] = lines[y][:x]
		case command != "":
			t.Fatalf("unexpected %q", text)
		case text == "\r":
			x = 0
		case text == "\n":
			if y++; y == len(lines) {
				lines = append(lines, nil)
			}
		default:
			if x == len(lines[y]) {
				lines[y] = append(lines[y], ' ')
			}
			lines[y][x] = []rune(text)[0]
			x++
		}
	}
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(strings.TrimRight(string(line), " ") + "\n")
	}
	return strings.TrimRight(b.String(), "\n")
}

func TestLiveViewLeavesOnlyFinalStates(t *testing.T) {
	c := newConsole(t, "xterm", size{80, 24})
	before, _ := term.GetState(int(c.tty.Fd()))
	events := story()
	emit := func(n int) {
		for _, e := range events[:n] {
			c.Emit(e)
		}
		events = events[n:]
	}

	emit(3)
	c.await("using TCG\n  * uploading lean: 1 MiB of 4 MiB (25%) [=====               ]")
	emit(5)
	const top = `using TCG
uploading lean: 4 MiB of 4 MiB (100%)
==> boot: web, db
warning: db: slow <disk>
`
	c.await(top + "  * web T  waiting for SSH\n  · db          waiting")
	if during, _ := term.GetState(int(c.tty.Fd())); *during != *before {
		t.Error("the terminal's mode changed")
	}
	emit(2)
	const block = "  ✓ web   8.1s  ready: 192.0.2.1\n  ✗ db   5m00s  failed: no SSH"
	c.await(top + block)
	emit(len(events))
	equal(t, screen(t, c.finish()), top+block+`
==> step site: web
ok
step site: done in 1.0s
step app: failed after 2.0s: a task failed
1 of 2 ready (1h00m: boot 1m00s)`)
}

func TestNothingIsRedrawnDuringAStep(t *testing.T) {
	c := newConsole(t, "xterm", size{80, 24})
	c.Emit(event.Event{Kind: event.Phase, Name: "boot", Machines: []string{"web"}})
	c.Emit(event.Event{Kind: event.Step, Name: "site"})
	c.Emit(event.Event{Kind: event.Progress, Name: "copying", Done: 1, Total: 2})
	c.Emit(event.Event{Kind: event.Output, Message: "Password: "})
	time.Sleep(3 * frameInterval)
	_, during, _ := strings.Cut(c.finish(), "step site\x1b[0m\r\n")
	equal(t, during, "copying: 1 B of 2 B (50%)\r\nPassword: \r\n")
}

func TestOutputDuringAPhaseGoesAboveTheBlock(t *testing.T) {
	c := newConsole(t, "xterm", size{80, 24})
	c.Emit(event.Event{Kind: event.Phase, Name: "halt", Machines: []string{"web"}})
	c.Emit(event.Event{Kind: event.Stage, Machine: "web", Name: "hook"})
	c.Emit(event.Event{Kind: event.Output, Machine: "web", Message: "half"})
	c.await("==> halt: web\nweb: half")
	c.Emit(event.Event{Kind: event.Output, Machine: "web", Message: " a line\n"})
	c.await("==> halt: web\nweb: half a line\n  * web T  hook")
	c.Close()
	c.await("==> halt: web\nweb: half a line\n  - web T  hook")
}

func TestBlockFollowsTheSizeOfTheTerminal(t *testing.T) {
	c := newConsole(t, "xterm", size{80, 5})
	var names []string
	for i := range 9 {
		names = append(names, fmt.Sprint("m", i+1))
	}
	c.Emit(event.Event{Kind: event.Phase, Name: "boot", Machines: names})
	c.Emit(event.Event{Kind: event.Done, Machine: "m1", Name: "ready"})
	c.Emit(event.Event{Kind: event.Stage, Machine: "m7", Name: "starting"})
	c.Emit(event.Event{Kind: event.Failed, Machine: "m9", Message: "the kernel panicked"})
	c.await(`==> boot: 9 machines
  · m2         waiting
  * m7 T  starting
  ✗ m9   0.0s  failed: the kernel panicked
  … 6 more: 5 waiting, 1 done`)

	c.resize(size{24, 3})
	c.await("==> boot: 9 machines\n  ✗ m9   0.0s  failed:…\n  … 8 more: 1 running,…")

	final := screen(t, c.finish())
	if strings.Count(final, "\n") != len(names) || !strings.HasSuffix(final, "the kernel panicked") {
		t.Errorf("want every machine, in full:\n%s", final)
	}
}

func TestBlockFitsEverySize(t *testing.T) {
	b := newBoard([]string{strings.Repeat("n", 63), "b", "c"})
	b.advance(event.Event{Machine: "b"}, "起動しています 😀", time.Now())
	b.transfer(event.Event{Name: "uploading", Done: 1, Total: 3})
	b.transfer(event.Event{Name: "reading", Done: 1})
	for rows := range 7 {
		for columns := range 100 {
			lines := layOut(b.fit(rows, time.Now()), columns, false)
			if len(lines) > rows {
				t.Fatalf("%d rows: %q", rows, lines)
			}
			for _, line := range lines {
				if width(line) > columns {
					t.Fatalf("%d columns: %q", columns, line)
				}
			}
		}
	}
}

func TestDumbTerminalGetsPlainLines(t *testing.T) {
	c := newConsole(t, "dumb", size{80, 24})
	if !IsTerminal(c.tty) || !IsTerminal(io.Reader(c.tty)) || IsTerminal(c) || IsTerminal(io.Writer(nil)) || IsTerminal((*os.File)(nil)) {
		t.Error("IsTerminal is wrong")
	}
	c.Emit(event.Event{Kind: event.Phase, Name: "boot", Machines: []string{"web"}})
	c.Emit(event.Event{Kind: event.Stage, Machine: "web", Name: "starting"})
	equal(t, screen(t, c.finish()), "==> boot: web\nweb: starting (0.0s)")
}
