package machinefile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Problem is one thing that is wrong with a machinefile.
type Problem struct {
	File string // absolute
	// Line and Column count from 1. They are 0 when the whole file is meant.
	Line, Column int
	Path         string // the key, such as machines.web.memory; may be empty
	Message      string
}

// String gives the problem as FILE:LINE:COLUMN: PATH: MESSAGE.
func (p Problem) String() string {
	where := shortPath(p.File)
	if p.Line > 0 {
		where += fmt.Sprintf(":%d:%d", p.Line, p.Column)
	}
	if p.Path != "" {
		where += ": " + p.Path
	}
	return where + ": " + p.Message
}

// Problems is the error for whatever the author of a machinefile can
// fix. It is sorted by position, those of other files last.
type Problems []Problem

// Error gives one problem a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// shortPath returns path relative to the working directory if that is shorter.
func shortPath(path string) string {
	wd, err := os.Getwd()
	if err == nil {
		wd, err = filepath.EvalSymlinks(wd)
	}
	if err != nil {
		return path
	}
	if rel, err := filepath.Rel(wd, path); err == nil && len(rel) < len(path) {
		return rel
	}
	return path
}

type position struct {
	file         string
	line, column int
}

// A place is a position together with the keys that lead to it.
type place struct {
	position
	parent *place
	step   string // a key, or an index in brackets
}

func wholeFile(file string) *place { return &place{position: position{file: file}} }

func (p *place) path() string {
	if p.parent == nil {
		return ""
	}
	above, step := p.parent.path(), clip(p.step)
	if strings.ContainsFunc(step, func(r rune) bool { return !strconv.IsPrint(r) }) {
		step = strconv.Quote(step)
	}
	if above == "" || strings.HasPrefix(step, "[") {
		return above + step
	}
	return above + "." + step
}

// clip shortens the user's text to 100 characters, so that it does not flood a message.
func clip(s string) string {
	if start := fmt.Sprintf("%.100s", s); start != s {
		return start + "…"
	}
	return s
}

func quote(s string) string { return strconv.Quote(clip(s)) }

// A report collects problems. One line of the file is read once for every
// machine that it applies to, so a report keeps only the first problem of
// each kind at a position.
type report struct {
	problems Problems
	seen     map[problemKey]bool
}

type problemKey struct {
	position
	kind string
}

func (r *report) addf(at *place, format string, args ...any) {
	r.addKindf(at, format, format, args...)
}

// addKindf is addf for a format that covers several kinds of problem.
func (r *report) addKindf(at *place, kind, format string, args ...any) {
	c := problemKey{at.position, kind}
	if r.seen[c] || r.full() {
		return
	}
	if r.seen == nil {
		r.seen = map[problemKey]bool{}
	}
	r.seen[c] = true
	r.problems = append(r.problems, Problem{at.file, at.line, at.column, at.path(), fmt.Sprintf(format, args...)})
}

func (r *report) addError(at *place, err error) {
	if !errors.Is(err, errSkipped) {
		r.addKindf(at, err.Error(), "%v", err)
	}
}

func (r *report) full() bool { return len(r.problems) >= maxProblems }

// err returns the Problems, those of mainFile first, or nil if there are none.
func (r *report) err(mainFile string) error {
	if len(r.problems) == 0 {
		return nil
	}
	rank := func(p Problem) int {
		if p.File == mainFile {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column)
	})
	if r.full() {
		return append(r.problems, Problem{File: mainFile, Message: "stopped after 1,000 problems"})
	}
	return r.problems
}
