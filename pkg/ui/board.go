package ui

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
)

// A condition is a machine's progress in a phase. When the screen is too
// small, the lower ones are shown first.
type condition int

const (
	failed condition = iota
	running
	waiting
	done
)

// A board is the state behind the live block: a phase's machines, and the
// transfers under way.
type board struct {
	machines  []*machine
	byName    map[string]*machine
	transfers []event.Event // the latest of each
}

type machine struct {
	name      string
	condition condition
	text      string
	since     time.Time     // while running
	elapsed   time.Duration // once ended
}

func newBoard(names []string) board {
	b := board{byName: make(map[string]*machine, len(names))}
	for _, name := range names {
		if b.byName[name] == nil {
			m := &machine{name: oneLine(name), condition: waiting, text: "waiting"}
			b.machines = append(b.machines, m)
			b.byName[name] = m
		}
	}
	return b
}

func (b *board) empty() bool { return len(b.machines) == 0 && len(b.transfers) == 0 }

func (b *board) ended() bool {
	return len(b.machines) > 0 && !slices.ContainsFunc(b.machines, (*machine).active)
}

// active reports whether m is on the board and has not ended. m may be nil.
func (m *machine) active() bool {
	return m != nil && (m.condition == waiting || m.condition == running)
}

// advance moves a machine to a stage, and reports whether it was active.
func (b *board) advance(e event.Event, text string, now time.Time) bool {
	m := b.byName[e.Machine]
	if !m.active() {
		return false
	}
	// Time spent waiting for another machine does not count once the event
	// says how long this one has run.
	if m.condition == waiting || e.Elapsed > 0 {
		m.condition, m.since = running, now.Add(-e.Elapsed)
	}
	m.text = text
	return true
}

// end records a machine's outcome, and reports whether it was active.
func (b *board) end(e event.Event) bool {
	m := b.byName[e.Machine]
	if !m.active() {
		return false
	}
	m.condition, m.text = done, cmp.Or(oneLine(e.Name), "done")
	if e.Kind == event.Failed {
		m.condition, m.text = failed, "failed"
	}
	m.text += suffix(e.Message)
	m.elapsed = e.Elapsed
	return true
}

// transfer records a Progress event. A transfer that has ended leaves the board.
func (b *board) transfer(e event.Event) {
	i := slices.IndexFunc(b.transfers, func(t event.Event) bool { return t.Name == e.Name && t.Machine == e.Machine })
	if i < 0 {
		i = len(b.transfers)
		b.transfers = append(b.transfers, e)
	}
	b.transfers[i] = e
	if transferEnded(e) {
		b.transfers = slices.Delete(b.transfers, i, i+1)
	}
}

// final returns every row, with no spinner on what was left unfinished.
func (b *board) final(now time.Time) []row { return b.rows(b.machines, "-", now) }

// fit returns at most limit rows. If that is too few, the last one counts the
// machines that were left out.
func (b *board) fit(limit int, now time.Time) []row {
	if len(b.transfers)+len(b.machines) <= limit {
		return b.rows(b.machines, spinner(now), now)
	}
	room := max(limit-len(b.transfers)-1, 0)
	urgent := slices.Clone(b.machines)
	slices.SortStableFunc(urgent, func(x, y *machine) int { return cmp.Compare(x.condition, y.condition) })
	hidden := urgent[room:]

	shown := slices.DeleteFunc(slices.Clone(b.machines), func(m *machine) bool { return !slices.Contains(urgent[:room], m) })
	rows := b.rows(shown, spinner(now), now)
	if len(hidden) > 0 {
		rows = append(rows, row{mark: "…", color: faint, text: countByCondition(hidden)})
	}
	return rows[:min(len(rows), max(limit, 0))]
}

func (b *board) rows(machines []*machine, busy string, now time.Time) []row {
	var rows []row
	for _, t := range b.transfers {
		rows = append(rows, row{mark: busy, color: cyan, text: transferName(t) + ": " + transferAmount(t), bar: bar(t)})
	}
	for _, m := range machines {
		r := row{name: m.name, text: m.text}
		switch m.condition {
		case waiting:
			r.mark, r.color = "·", faint
		case running:
			r.mark, r.color, r.time = busy, cyan, duration(now.Sub(m.since))
		case done:
			r.mark, r.color, r.time = "✓", green, duration(m.elapsed)
		case failed:
			r.mark, r.color, r.time = "✗", red, duration(m.elapsed)
		}
		rows = append(rows, r)
	}
	return rows
}

func countByCondition(machines []*machine) string {
	counts := make(map[condition]int)
	for _, m := range machines {
		counts[m.condition]++
	}
	var parts []string
	for c, word := range []string{failed: "failed", running: "running", waiting: "waiting", done: "done"} {
		if n := counts[condition(c)]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, word))
		}
	}
	return fmt.Sprintf("%d more: %s", len(machines), strings.Join(parts, ", "))
}

const (
	// indent leaves room for the resting cursor, and for the echo of Ctrl-C.
	indent = "  "
	// unlimited is a width at which nothing is shortened.
	unlimited = math.MaxInt
	barWidth  = 20
)

// A row is one line of the live block.
type row struct {
	mark       string
	color      color  // of the mark
	name, time string // only on a machine's row
	text       string
	bar        string // dropped first when the line is too long
}

// layOut aligns the rows and shortens them to the given width.
func layOut(rows []row, columns int, p palette) []string {
	nameWidth := 0
	for _, r := range rows {
		nameWidth = max(nameWidth, width(r.name))
	}
	room := columns - len(indent) - 2 // after the mark and its space
	nameWidth = min(nameWidth, room/2)

	lines := make([]string, len(rows))
	for i, r := range rows {
		if room < 1 {
			lines[i] = shorten(r.mark, columns)
			continue
		}
		text := r.text
		if r.name != "" {
			text = fmt.Sprintf("%s %6s  %s", pad(shorten(r.name, nameWidth), nameWidth), r.time, text)
		}
		if r.bar != "" && width(text)+1+len(r.bar) <= room {
			text += " " + r.bar
		}
		lines[i] = indent + p.paint(r.color, r.mark) + " " + shorten(text, room)
	}
	return lines
}

func spinner(now time.Time) string {
	frames := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	return string(frames[uint64(now.UnixNano()/int64(frameInterval))%uint64(len(frames))])
}

func bar(e event.Event) string {
	if e.Total <= 0 {
		return ""
	}
	return "[" + pad(strings.Repeat("=", share(e, barWidth)), barWidth) + "]"
}
