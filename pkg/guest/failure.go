package guest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
)

var errTimeout = errors.New("time ran out")

// WithinBootTimeout runs work that takes the machine to ready. It turns a failure into what
// failed, why, and what to do.
func (m *Machine) WithinBootTimeout(ctx context.Context, work func(context.Context) (Ready, error)) (Ready, error) {
	limited, cancel := context.WithTimeoutCause(ctx, m.Config.BootTimeout, errTimeout)
	defer cancel()
	ready, err := work(limited)
	switch {
	case err == nil:
		return ready, nil
	case ctx.Err() != nil:
		return Ready{}, fmt.Errorf("%s was interrupted: %w", m.Record.Name, ctx.Err())
	}
	symptoms := engine.Symptoms{
		TimedOut: errors.Is(context.Cause(limited), errTimeout), Frozen: errors.As(err, new(*engine.FrozenError)),
		NoAnswer: unanswered(err), CutOff: errors.Is(err, errCutOff),
		NeverLoggedIn: !m.Record.Secured,
	}
	verdict := "did not become ready"
	if symptoms.TimedOut {
		verdict = "was not ready after " + shortDuration(m.Config.BootTimeout)
	}
	return Ready{}, fmt.Errorf("%s %s: %w%s", m.Record.Name, verdict, err, m.advice(ctx, err, symptoms))
}

// advice returns the lines that continue the machine's error.
func (m *Machine) advice(ctx context.Context, err error, symptoms engine.Symptoms) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	console := m.ConsoleTail(ctx)
	symptoms.LastLine = console[strings.LastIndex(console, "\n")+1:]
	notes := m.Lab.Engine.Hints(ctx, m.Record.Spec, symptoms)
	if waiting, ok := errors.AsType[*NotReadyError](err); ok && waiting.Hint != "" {
		notes = append(notes, waiting.Hint)
	}
	switch current, unknown := m.Lab.Engine.State(ctx, m.Record.Spec); {
	case unknown != nil || current == model.NotCreated:
	case errors.Is(err, ssh.ErrHostKey) && m.Record.Secured: // the error has the way out
	case current == model.Running:
		notes = append(notes, fmt.Sprintf("It is still running. Look with `mctl logs %s`, or remove it with `mctl destroy %[1]s`.", m.Record.Name))
	default:
		notes = append(notes, fmt.Sprintf("Its disk is kept. Try again with `mctl up %s`, or remove it with `mctl destroy %[1]s`.", m.Record.Name))
	}
	return strings.Join(append([]string{console}, notes...), "\n  ")
}

// ConsoleTail returns the last lines of the machine's console, to continue an error.
func (m *Machine) ConsoleTail(ctx context.Context) (tail string) {
	log, _, _ := m.Lab.Engine.Log(ctx, m.Record.Spec, -4096)
	for _, line := range lastLines(string(log), 6) {
		tail += "\n  console: " + line
	}
	return tail
}

// shortDuration writes 5m rather than 5m0s.
func shortDuration(d time.Duration) string {
	text := d.String()
	if d >= time.Minute && d%time.Minute == 0 {
		return strings.TrimSuffix(text, "0s")
	}
	return text
}

var terminalCodes = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|[^\[])`)

// PlainText returns a console's output without what would steer a terminal.
func PlainText(output string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, terminalCodes.ReplaceAllString(strings.ToValidUTF8(output, ""), ""))
}

func lastLines(log string, n int) []string {
	var lines []string
	for line := range strings.Lines(PlainText(strings.ReplaceAll(log, "\r", "\n"))) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-n):]
}
