package state

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const runsKept = 20

// A Run is the folder of one up or provision.
type Run struct{ dir string }

// Timings are a run's durations in seconds.
type Timings struct {
	Total    float64            `json:"total"`
	Parts    map[string]float64 `json:"parts"`
	Machines map[string]float64 `json:"machines"`
}

// NewRun makes the next run's folder and drops the oldest ones. The caller
// holds the lock.
func (d Dir) NewRun(now time.Time) (Run, error) {
	root := filepath.Join(d.root, "runs")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return Run{}, err
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		return Run{}, err
	}
	// A serial number leads, so that the order survives a clock that jumps.
	var runs []string
	last := 0
	for _, entry := range entries {
		serial, _, _ := strings.Cut(entry.Name(), "-")
		if n, err := strconv.Atoi(serial); err == nil {
			runs, last = append(runs, entry.Name()), max(last, n)
		}
	}
	for _, old := range runs[:max(0, len(runs)+1-runsKept)] {
		if err := os.RemoveAll(filepath.Join(root, old)); err != nil {
			return Run{}, err
		}
	}
	run := Run{filepath.Join(root, fmt.Sprintf("%06d-%s", last+1, now.UTC().Format("20060102T150405Z")))}
	return run, os.Mkdir(run.dir, 0o700)
}

// WriteInventory stores the run's inventory and returns its path. The file is
// complete before it has its name, and a second call fails.
func (r Run) WriteInventory(data []byte) (string, error) {
	return writeOnce(filepath.Join(r.dir, "inventory.yaml"), data)
}

// WriteLaterInventory stores the nth inventory of a run in which an sshd has moved to another port.
func (r Run) WriteLaterInventory(n int, data []byte) (string, error) {
	return writeOnce(filepath.Join(r.dir, fmt.Sprintf("inventory-%d.yaml", n)), data)
}

func writeOnce(path string, data []byte) (string, error) {
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s is already written", path)
	}
	return path, writeFile(path, data, 0o444)
}

// OpenLog opens the log of the run's provisioning, for appending.
func (r Run) OpenLog() (*os.File, error) {
	return os.OpenFile(filepath.Join(r.dir, "provision.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// SaveTimings stores how long the run took.
func (r Run) SaveTimings(t Timings) error {
	return writeJSON(filepath.Join(r.dir, "timings.json"), t)
}
