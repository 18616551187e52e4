package prune

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/state"
)

// searchLimit is enough for millions of folders on a local disk. It ends a search that has strayed onto a slow one.
const searchLimit = time.Minute

// unsearched matches the trash, where a lab counts as deleted, and the kernel's folders.
var unsearched = regexp.MustCompile(`(/\.Trash(es|-\d+)?|/\.local/share/Trash|^/proc|^/sys)$`)

// A search looks for labs that were moved, and in which no command has run since. It reads each
// folder once, however many labs it is asked for.
type search struct {
	emit  event.Sink
	limit time.Duration

	deadline time.Time
	read     map[string]bool
	labs     []string // the folders found so far that have a state folder
	cutShort bool
}

// anew returns a search that has its whole time, whatever this one has used.
func (s *search) anew() *search { return &search{emit: s.emit, limit: s.limit} }

// find returns the folder of the lab with that label, if that is in or below one of the roots. Otherwise
// complete says whether it has seen all of them.
func (s *search) find(ctx context.Context, lab engine.Label, roots []string) (dir string, complete bool) {
	if s.read == nil {
		s.read, s.deadline = map[string]bool{}, time.Now().Add(s.limit)
	}
	for _, root := range roots {
		s.emit.Detail("looking in %s for %s", root, lab.Where())
		s.walk(ctx, root)
		for _, dir := range s.labs {
			if record, _ := state.At(dir).Instance(lab.Instance).Lab(); record.ID == lab.ID {
				return dir, true
			}
		}
	}
	return "", !s.cutShort
}

// walk takes the nearest folders first, in case it runs out of time.
func (s *search) walk(ctx context.Context, root string) {
	for queue := []string{root}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if s.read[dir] || unsearched.MatchString(dir) {
			continue
		}
		if ctx.Err() != nil || !time.Now().Before(s.deadline) {
			s.cutShort = true
			return
		}
		s.read[dir] = true
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Name() == state.Folder {
				s.labs = append(s.labs, dir)
			} else if path := filepath.Join(dir, entry.Name()); entry.IsDir() {
				queue = append(queue, path)
			} else if dir == root && entry.Type() == fs.ModeSymlink { // such as a ~/work that leads to another disk
				queue = append(queue, resolved(path))
			}
		}
	}
}
