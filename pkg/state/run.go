package state

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const runsKept = 20

// A Run is the folder of one up or provision. It is made only if there is something to record.
type Run struct {
	root    string
	started time.Time
	dir     string // once it is made

	inventories int    // how many are written
	inventory   []byte // the latest
}

// Timings are a run's durations in seconds.
type Timings struct {
	Total    float64            `json:"total"`
	Parts    map[string]float64 `json:"parts"`
	Machines map[string]float64 `json:"machines"`
}

// NewRun returns the next run.
func (d Dir) NewRun(started time.Time) *Run {
	return &Run{root: filepath.Join(d.root, "runs"), started: started}
}

// Create makes the run's folder, unless it has, and drops the oldest ones. The caller holds the lock.
func (r *Run) Create() error {
	if r.dir != "" {
		return nil
	}
	if err := os.MkdirAll(r.root, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(r.root)
	if err != nil {
		return err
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
		if err := os.RemoveAll(filepath.Join(r.root, old)); err != nil {
			return err
		}
	}
	dir := filepath.Join(r.root, fmt.Sprintf("%06d-%s", last+1, r.started.UTC().Format("20060102T150405Z")))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	r.dir = dir
	return nil
}

// WriteInventory stores the run's inventory and returns its path. A file is complete before it has
// its name, and never changes: the same data again gives the same path, and other data, as after
// an sshd has moved, gets the next number.
func (r *Run) WriteInventory(data []byte) (string, error) {
	if r.inventories == 0 || !bytes.Equal(data, r.inventory) {
		if err := writeFile(r.inventoryPath(r.inventories+1), data, 0o444); err != nil {
			return "", err
		}
		r.inventories, r.inventory = r.inventories+1, data
	}
	return r.inventoryPath(r.inventories), nil
}

func (r *Run) inventoryPath(n int) string {
	if n == 1 {
		return filepath.Join(r.dir, "inventory.yaml")
	}
	return filepath.Join(r.dir, fmt.Sprintf("inventory-%d.yaml", n))
}

// OpenLog opens the log of the run's provisioning, for appending.
func (r *Run) OpenLog() (*os.File, error) {
	return os.OpenFile(filepath.Join(r.dir, "provision.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// SaveTimings stores how long the run took, if it has a folder.
func (r *Run) SaveTimings(t Timings) error {
	if r.dir == "" {
		return nil
	}
	return writeJSON(filepath.Join(r.dir, "timings.json"), t)
}
