package prune

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"mctl/pkg/engine"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// judge reports whether a lab is an orphan, and says in the result whether it is to be kept all the same.
func (p Pruner) judge(ctx context.Context, lab *foundLab, search *search) (_ Orphan, isOrphan bool) {
	// Only a lab's own client and user can see its folder.
	us := PlaceOf("/")
	if slices.ContainsFunc(lab.labels, func(l engine.Label) bool { return l.Client != us.Client || l.User != us.User }) {
		return Orphan{}, false
	}
	places := lab.labels
	last, unreadable := p.List.find(places[0].ID)
	if last.Path != "" {
		places = append(slices.Clip(places), last.label(places[0]))
	}
	named := slices.IndexFunc(places, func(place engine.Label) bool { return slices.Contains(p.Folders, place.Path) })
	if len(p.Folders) > 0 && named < 0 {
		return Orphan{}, false
	}
	if i := slices.IndexFunc(places, mayHold); i >= 0 {
		orphan := lab.orphanOf(places[i].Path)
		orphan.Expired = whyExpired(orphan.state(), orphan.ID)
		return orphan, orphan.Expired != ""
	}
	orphan := lab.orphanOf(cmp.Or(last.Path, places[0].Path))
	if named >= 0 {
		orphan.Path = places[named].Path
	}
	if unreadable != nil {
		orphan.Kept = unreadable.Error()
	} else {
		orphan.Kept = p.whyKeep(ctx, places, last, search)
	}
	return orphan, true
}

// mayHold reports whether a lab can still be used or destroyed from a place. A folder that cannot be
// read may hold anything.
func mayHold(place engine.Label) bool {
	record, err := state.At(place.Path).Instance(place.Instance).Lab()
	if err != nil || record.ID != "" {
		return record.ID == place.ID || (err != nil && !errors.Is(err, syscall.ENOTDIR))
	}
	// Without its state, a lab is still found by its machinefile's folder. Nobody would look for a named
	// instance there, as after a CI job's `git clean`.
	if place.Instance != "" {
		return false
	}
	file, err := machinefile.Find(place.Path)
	if err != nil {
		return !errors.Is(err, machinefile.ErrNotFound) && !errors.Is(err, fs.ErrNotExist)
	}
	return filepath.Dir(file) == place.Path
}

// whyKeep says why a lab that is in none of its places may still be wanted, or nothing. A folder that the
// user names is pruned, unless its lab was found elsewhere.
func (p Pruner) whyKeep(ctx context.Context, places []engine.Label, last entry, search *search) string {
	near := nearestFolder(cmp.Or(last.Path, places[0].Path))
	roots := []string{near, filepath.Dir(near), cmp.Or(p.Home, near)}
	if last.isStillThere() && hasFiles(last.Path) { // so it was cleaned, and not moved
		roots, search = []string{last.Path}, search.anew()
	}
	moved, complete := search.find(ctx, places[0], roots)
	if moved != "" {
		return "it has moved to " + moved
	}
	if len(p.Folders) > 0 {
		return ""
	}
	const advice = "; `mctl prune FOLDER` removes it all the same"
	for _, place := range places {
		if now := PlaceOf(place.Path); now.Mount != place.Mount || now.Disk != place.Disk {
			return "its disk is not mounted on " + place.Mount + advice
		}
		// With --file, a machinefile can have any name.
		if other, _ := state.At(place.Path).Lab(); place.Instance == "" && other.ID == "" && hasFiles(place.Path) {
			return "its folder is still there, and may have its machinefile" + advice
		}
	}
	if !complete {
		return "it may have moved, and the search for it took too long" + advice
	}
	return ""
}

func hasFiles(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !entry.IsDir() })
}
