package ui

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
)

// A color is the parameter of an SGR escape sequence.
type color string

const (
	bold   color = "1"
	faint  color = "2"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

// A palette is true if colours are wanted.
type palette bool

func (p palette) paint(c color, text string) string {
	if !p || c == "" || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// oneLine makes text harmless to a terminal, since a message can quote a guest.
// Line breaks and tabs become spaces, and other controls are spelled out.
func oneLine(text string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\r\n", "\n") {
		switch {
		case r == '\n' || r == '\t':
			b.WriteByte(' ')
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// paragraph is oneLine for text that may keep its line breaks.
func paragraph(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = oneLine(line)
	}
	return strings.Join(lines, "\n")
}

// withMachine puts the machine's name, if there is one, before text.
func withMachine(machine, text string) string {
	if machine == "" {
		return text
	}
	return oneLine(machine) + ": " + text
}

// suffix returns text after a colon, or nothing for no text.
func suffix(text string) string {
	if text == "" {
		return ""
	}
	return ": " + oneLine(text)
}

func width(text string) int { return runewidth.StringWidth(text) }

func pad(text string, columns int) string { return runewidth.FillRight(text, columns) }

func shorten(text string, columns int) string {
	if columns <= 0 {
		return ""
	}
	return runewidth.Truncate(text, columns, "…")
}

func duration(d time.Duration) string {
	if tenths := d.Round(100 * time.Millisecond); tenths < time.Minute {
		return fmt.Sprintf("%.1fs", tenths.Seconds())
	}
	s := int(d.Round(time.Second).Seconds())
	if s < 3600 {
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	}
	return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
}

// IsTerminal reports whether stream, a reader or a writer, is a terminal.
func IsTerminal[Stream any](stream Stream) bool {
	var terminal bool
	withDescriptor(stream, func(fd int) { terminal = term.IsTerminal(fd) })
	return terminal
}

// Columns returns the width that text for stream should keep within.
func Columns[Stream any](stream Stream) int { return terminalSize(stream).columns }

type size struct{ columns, rows int }

// terminalSize assumes the classic size where the terminal reports none, as a
// serial line does.
func terminalSize[Stream any](stream Stream) size {
	s := size{columns: 80, rows: 24}
	withDescriptor(stream, func(fd int) {
		if columns, rows, err := term.GetSize(fd); err == nil && columns > 0 && rows > 0 {
			s = size{columns, rows}
		}
	})
	return s
}

// withDescriptor calls use if stream is a file. It avoids File.Fd, which would
// make the file blocking.
func withDescriptor[Stream any](stream Stream, use func(fd int)) {
	if file, ok := any(stream).(syscall.Conn); ok {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
