package vagrantfile

import (
	"fmt"
	"slices"
	"strings"
)

// mostListed is how many lines, or repeats, a short report names in one note.
const mostListed = 5

// A Section is the notes of one level.
type Section struct {
	Heading string
	Notes   []Note
}

// Report sorts notes under headings. Unless it is to be full, it folds repeats into one note,
// and leaves out what is not needed.
func Report(notes []Note, full bool) (sections []Section) {
	headings := map[Level]string{Stops: "What will not work until it is fixed:", Differs: "What was left out, or works differently:", Unneeded: "What is not needed:"}
	for _, level := range levels {
		own := slices.DeleteFunc(slices.Clone(notes), func(n Note) bool { return n.Level != level || level == Unneeded && !full })
		if !full {
			own = fold(own)
		}
		if len(own) > 0 {
			sections = append(sections, Section{headings[level], own})
		}
	}
	return sections
}

// fold lets the first of three or more repeats stand for all.
func fold(notes []Note) (folded []Note) {
	repeats := map[string][]Note{}
	for _, n := range notes {
		repeats[n.format] = append(repeats[n.format], n)
	}
	for _, n := range notes {
		alike := repeats[n.format]
		if n.format == "" || len(alike) < 3 {
			folded = append(folded, n)
			continue
		}
		if n.Message != alike[0].Message {
			continue
		}
		var subjects []string
		for _, other := range alike[1:] {
			subjects = append(subjects, other.subject)
			n.Places = append(slices.Clip(n.Places), slices.DeleteFunc(slices.Clone(other.Places), func(p Place) bool { return slices.Contains(n.Places, p) })...)
		}
		n.Message += "; likewise " + strings.Join(subjects[:min(len(subjects), mostListed)], ", ")
		if more := len(subjects) - mostListed; more > 0 {
			n.Message += fmt.Sprintf(" and %d more", more)
		}
		folded = append(folded, n)
	}
	return folded
}

// String gives the note as FILE:LINE,LINE: MESSAGE.
func (n Note) String() string {
	var where strings.Builder
	for i, p := range n.Places[:min(len(n.Places), mostListed)] {
		switch {
		case i == 0:
			fmt.Fprintf(&where, "%s:%d", p.File, p.Line)
		case p.File == n.Places[i-1].File:
			fmt.Fprintf(&where, ",%d", p.Line)
		default:
			fmt.Fprintf(&where, " and %s:%d", p.File, p.Line)
		}
	}
	if more := len(n.Places) - mostListed; more > 0 {
		fmt.Fprintf(&where, " and %d more", more)
	}
	return printable(where.String() + ": " + n.Message)
}
