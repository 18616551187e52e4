package state

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// TimelineFile returns the path of the log of the lab's steps and faults.
func (d Dir) TimelineFile() string { return filepath.Join(d.root, "timeline.log") }

// Note adds a line to the timeline. It needs no lock, and nothing depends on its success.
func (d Dir) Note(format string, args ...any) {
	if d.root == "" {
		return
	}
	if file, err := os.OpenFile(d.TimelineFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = fmt.Fprintln(file, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), fmt.Sprintf(format, args...))
		_ = file.Close()
	}
}
