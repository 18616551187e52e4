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

// A Level says how much a note matters.
type Level string

// The levels, in the order in which their notes are listed.
const (
	// Stops is for what keeps the lab from coming up, or from doing its job, until the user acts.
	Stops   Level = "stops"
	Differs Level = "differs"
	// Unneeded is for what loses nothing by being left out.
	Unneeded Level = "unneeded"
)

var levels = []Level{Stops, Differs, Unneeded}

// A Note reports something that was left out or that changes its meaning.
type Note struct {
	Places  []Place `json:"places"`
	Message string  `json:"message"`
	Level   Level   `json:"level"`
	// Notes of one format are repeats, which differ in their subjects.
	format, subject string
	// leftOut is the machinefile's text for it, to be put back by hand.
	leftOut []string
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

// note tells of something that works differently.
func (c *converter) note(at Place, format string, args ...any) {
	c.addNote(Differs, at, format, args...)
}

// stop tells of something that the user has to fix.
func (c *converter) stop(at Place, format string, args ...any) { c.addNote(Stops, at, format, args...) }

// aside tells of something that is not needed.
func (c *converter) aside(at Place, format string, args ...any) {
	c.addNote(Unneeded, at, format, args...)
}

// addNote adds a note, whose subject is its first argument. A message that is there already only gains the place.
func (c *converter) addNote(level Level, at Place, format string, args ...any) *Note {
	message := fmt.Sprintf(format, args...)
	n := c.notes[message]
	if n == nil {
		n = &Note{Message: message, Level: level}
		if len(args) > 0 && format != "%s" {
			n.format, n.subject = format, fmt.Sprint(args[0])
		}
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
	n := c.addNote(Stops, at, "%s", fmt.Sprintf(format, args...))
	if lines := blockLines(part); !strings.Contains(strings.Join(n.leftOut, "\n"), strings.Join(lines, "\n")) {
		n.leftOut = append(n.leftOut, lines...)
	}
}

// noteUnneeded notes the settings that lose nothing by being left out.
func (c *converter) noteUnneeded(settings *value, prefix string, keys ...string) {
	for _, key := range keys {
		if v := settings.take(key); v != nil {
			c.aside(v.at, "%s is not needed", prefix+key)
		}
	}
}

// noteUnsupported notes the settings that nothing has taken. Their values may be secret.
func (c *converter) noteUnsupported(settings *value, prefix string) {
	for key, v := range settings.fields() {
		if v.orNil() != nil {
			c.note(v.at, "%s has no equivalent", prefix+key)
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
		return cmp.Or(slices.Index(levels, a.Level)-slices.Index(levels, b.Level), byPlace(a.Places[0], b.Places[0]), strings.Compare(a.Message, b.Message))
	})
	return notes
}
