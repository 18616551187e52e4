package share

import (
	"os"
	"path/filepath"
	"time"
)

// replacedAge is how long the host's replaced files are kept.
const replacedAge = 7 * 24 * time.Hour

// keepReplaced links each of the host's own files that a guest's change is about to replace or remove into
// a new folder. `git stash` in a guest would otherwise take the user's work to a .git that is not shared.
func (r *round) keepReplaced(chosen map[string]change) {
	if r.Replaced == "" {
		return
	}
	folder := filepath.Join(r.Replaced, time.Now().Format("20060102-150405.000"))
	var kept []string
	for name, c := range chosen {
		ours := r.host.entries[name]
		if ours.kind != kindFile || c.weight == newMode || r.Authors.isGuests(r.path(name), ours.version) || r.host.checkUnchanged(name) != nil {
			continue
		}
		to := filepath.Join(folder, name)
		if os.MkdirAll(filepath.Dir(to), 0o700) != nil || os.Link(r.path(name), to) != nil {
			continue
		}
		kept = append(kept, name)
		if info, err := os.Lstat(to); err == nil { // the link has changed the file's ctime
			ours.stamp, _ = hostStamp(info)
			r.host.entries[name] = ours
		}
	}
	if len(kept) == 0 {
		return
	}
	r.Emit.Notice("a guest has changed or removed %s; this host's version is kept for a week in %s", someOf(kept), folder)
	earlier, _ := os.ReadDir(r.Replaced)
	for _, entry := range earlier {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > replacedAge {
			_ = os.RemoveAll(filepath.Join(r.Replaced, entry.Name()))
		}
	}
}
