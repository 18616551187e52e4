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
func (w *Workspace) Label() engine.Label {
	label := w.place
	label.ID, label.Slug, label.Storage = w.Record.ID, w.Record.Slug, w.Record.Site.Pool
	label.Instance = w.State.Name()
	return label
}

// UpdateLabel records where the lab is now, should it have been moved or renamed. A command that
// only reads tells prune, and leaves the label: looking at a backup must not take the machines from an
// original that is merely not mounted.
func (w *Workspace) UpdateLabel(ctx context.Context) error {
	stale, unnoted := w.Record.Path != w.File.Dir, w.notePlace()
	for _, m := range w.Machines {
		if was := m.Found.Label.Path; m.Found.ID != "" && was != w.place.Path && !w.mode.writes() && unnoted != nil {
			w.Emit.Warn("this lab was made in %s, and its new folder cannot be noted (%v): until `mctl up` or `mctl halt` has run here, `mctl prune` may take it for abandoned", was, unnoted)
			break
		}
		stale = stale || (m.Found.ID != "" && m.Found.Label != w.Label())
	}
	if !w.mode.writes() {
		return nil
	}
	if stale {
		if err := w.EngineLab().Relabel(ctx); err != nil {
			return err
		}
	}
	return w.SaveRecord()
}

// SaveRecord stores the lab's record.
func (w *Workspace) SaveRecord() error {
	w.Record.Path, w.Record.File = w.File.Dir, filepath.Base(w.File.File)
	_ = w.notePlace() // the label says the same
	return w.State.SaveLab(w.Record)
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
