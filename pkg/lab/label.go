package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"mctl/pkg/engine"

	"golang.org/x/text/unicode/norm"
)

// Label returns what marks the lab's machines and networks.
func (l *Lab) Label() engine.Label {
	label := l.where
	label.ID, label.Slug, label.Storage = l.Record.ID, l.Record.Slug, l.Record.Site.Pool
	label.Instance = l.State.Name()
	return label
}

// UpdateLabel records where the lab is now, should it have been moved or renamed. A command that
// only reads tells prune, and leaves the label: looking at a backup must not take the machines from an
// original that is merely not mounted.
func (l *Lab) UpdateLabel(ctx context.Context) error {
	stale, unnoted := l.Record.Path != l.File.Dir, l.notePlace()
	for _, m := range l.Machines {
		if was := m.Found.Label.Path; m.Found.ID != "" && was != l.where.Path && !l.mode.writes() && unnoted != nil {
			l.Emit.Warn("this lab was made in %s, and its new folder cannot be noted (%v): until `mctl up` or `mctl halt` has run here, `mctl prune` may take it for abandoned", was, unnoted)
			break
		}
		stale = stale || (m.Found.ID != "" && m.Found.Label != l.Label())
	}
	if !l.mode.writes() {
		return nil
	}
	if stale {
		if err := l.EngineLab().Relabel(ctx); err != nil {
			return err
		}
	}
	return l.SaveRecord()
}

// SaveRecord stores the lab's record.
func (l *Lab) SaveRecord() error {
	l.Record.Path, l.Record.File = l.File.Dir, filepath.Base(l.File.File)
	_ = l.notePlace() // the label says the same
	return l.State.SaveLab(l.Record)
}

// NewID returns a random one, for a lab or a snapshot.
func NewID() string {
	id := make([]byte, 6)
	_, _ = rand.Read(id) // it does not fail
	return fmt.Sprintf("%x", id)
}

// slug returns as much of a lab's name as fits into the names of an engine's objects.
func slug(name string) string {
	letters := strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Mn, r): // an accent
			return -1
		case r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)):
			return unicode.ToLower(r)
		}
		return ' '
	}, norm.NFD.String(name))
	joined := strings.Join(strings.Fields(letters), "-")
	return cmp.Or(strings.TrimSuffix(joined[:min(len(joined), 20)], "-"), "lab")
}
