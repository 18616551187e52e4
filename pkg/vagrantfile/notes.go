package vagrantfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// A Place is a line of the Vagrantfile, or of a file that it loads.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

// A Note reports something that was left out or that changes its meaning.
type Note struct {
	Places  []Place `json:"places"`
	Message string  `json:"message"`
	// leftOut is the machinefile's text for it, to be put back by hand.
	leftOut []string
}

// String gives the note as FILE:LINE,LINE: MESSAGE.
func (n Note) String() string {
	var where strings.Builder
	for i, p := range n.Places {
		switch {
		case i == 0:
			fmt.Fprintf(&where, "%s:%d", p.File, p.Line)
		case p.File == n.Places[i-1].File:
			fmt.Fprintf(&where, ",%d", p.Line)
		default:
			fmt.Fprintf(&where, " and %s:%d", p.File, p.Line)
		}
	}
	return printable(where.String() + ": " + n.Message)
}

// printable keeps text on one line, in a comment and on a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, s)
}

// note adds a note. A message that is there already only gains the place.
func (c *converter) note(at Place, format string, args ...any) *Note {
	message := fmt.Sprintf(format, args...)
	n := c.notes[message]
	if n == nil {
		n = &Note{Message: message}
		c.notes[message] = n
	}
	at = cmp.Or(at, c.lab.At)
	if !slices.Contains(n.Places, at) {
		n.Places = append(n.Places, at)
	}
	return n
}

// leaveOut notes a part of the machinefile that is kept only as a comment.
func (c *converter) leaveOut(part *value, at Place, format string, args ...any) {
	n := c.note(at, format, args...)
	if lines := blockLines(part); !strings.Contains(strings.Join(n.leftOut, "\n"), strings.Join(lines, "\n")) {
		n.leftOut = append(n.leftOut, lines...)
	}
}

// noteUnneeded notes the settings that lose nothing by being left out.
func (c *converter) noteUnneeded(settings *value, prefix string, keys ...string) {
	for _, key := range keys {
		if v := settings.take(key); v != nil {
			c.note(v.at, "%s%s is not needed", prefix, key)
		}
	}
}

// noteUnsupported notes the settings that nothing has taken. Their values may be secret.
func (c *converter) noteUnsupported(settings *value, prefix string) {
	for key, v := range settings.fields() {
		if v.orNil() != nil {
			c.note(v.at, "%s%s has no equivalent", prefix, key)
		}
	}
}

func (c *converter) sortedNotes() []Note {
	elsewhere := func(p Place) string { return strings.TrimPrefix(p.File, c.lab.At.File) }
	byPlace := func(a, b Place) int { return cmp.Or(strings.Compare(elsewhere(a), elsewhere(b)), a.Line-b.Line) }
	notes := []Note{}
	for _, n := range c.notes {
		slices.SortFunc(n.Places, byPlace)
		notes = append(notes, *n)
	}
	slices.SortFunc(notes, func(a, b Note) int {
		return cmp.Or(byPlace(a.Places[0], b.Places[0]), strings.Compare(a.Message, b.Message))
	})
	return notes
}
