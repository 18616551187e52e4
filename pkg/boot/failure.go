package boot

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/ssh"
)

const consoleLines = 6

var errTimeout = errors.New("time ran out")

// explain turns a machine's failure into what failed, why, and what to do.
func (m Machine) explain(ctx context.Context, err error, timedOut bool) error {
	name := m.Record.Name
	if ctx.Err() != nil {
		return fmt.Errorf("%s was interrupted: %w", name, ctx.Err())
	}
	verdict := "did not become ready"
	if timedOut {
		verdict = "was not ready after " + shortDuration(m.Config.BootTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	notes := m.consoleNotes(ctx)
	if hint := m.hint(ctx, err, notes); hint != "" {
		notes = append(notes, hint)
	}
	if errors.Is(err, errFrozen) || timedOut && m.Platform.MayFreeze(m.Record.CPUs) {
		notes = append(notes, "QEMU before 8.1 now and then freezes or crashes an emulated guest with several CPUs. `cpus: 1`, KVM or a newer QEMU avoids that.")
	}
	switch current, unknown := m.Hypervisor.State(ctx, m.Record.UUID); {
	case unknown != nil || current == hypervisor.NotCreated:
	case errors.Is(err, ssh.ErrHostKey) && m.Record.Secured: // the error has the way out
	case current == hypervisor.Running:
		notes = append(notes, fmt.Sprintf("It is still running. Look with `mctl logs %s`, or remove it with `mctl destroy %[1]s`.", name))
	default:
		notes = append(notes, fmt.Sprintf("Its disk is kept. Try again with `mctl up %s`, or remove it with `mctl destroy %[1]s`.", name))
	}
	return fmt.Errorf("%s %s: %w%s", name, verdict, err, indented(notes))
}

// hint prefers what is known of the host and the firmware to the guest's guess.
func (m Machine) hint(ctx context.Context, err error, console []string) string {
	waiting, ok := errors.AsType[*guest.NotReadyError](err)
	if !ok {
		return ""
	}
	if errors.Is(err, ssh.ErrNoAnswer) || errors.Is(err, syscall.EHOSTUNREACH) {
		if len(console) > 0 && strings.Contains(console[len(console)-1], "Booting from Hard Disk") {
			return "If the image boots only with UEFI, set `firmware: uefi` and run `mctl up --recreate`. " + waiting.Hint
		}
		if conflict := m.Hypervisor.CheckFirewall(ctx, m.Platform); conflict != nil {
			return waiting.Hint + "\n  The host's firewall may be at fault: " + conflict.Error()
		}
	}
	return waiting.Hint
}

// indented returns lines that continue an error.
func indented(lines []string) string { return strings.Join(append([]string{""}, lines...), "\n  ") }

// KernelPanic returns the line of a console's log that tells of one, if any does.
func KernelPanic(log []byte) string {
	for _, line := range slices.Backward(lastLines(string(log), 100)) {
		if strings.Contains(line, "Kernel panic") {
			return line
		}
	}
	return ""
}

func (m Machine) consoleNotes(ctx context.Context) []string {
	var notes []string
	log, _, _ := m.Pool.Read(ctx, m.volume(hypervisor.ConsoleVolume), -4096)
	for _, line := range lastLines(string(log), consoleLines) {
		notes = append(notes, "console: "+line)
	}
	return notes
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
