package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"mctl/pkg/usage"
)

// The evidence is in these two folders of the one that the user names. Each has a marker, which lists the files
// that mctl wrote there, so that it replaces no other.
const runPart, machinesPart = "run", "machines"

// markerHeading begins a marker. One that is empty is of the release that listed nothing, and owned the whole folder.
const markerHeading = "# mctl's evidence, version 2\n"

// CheckFolder fails if evidence in dir would mix with files of the user's own.
func CheckFolder(dir string) error {
	for _, part := range []string{runPart, machinesPart} {
		path := filepath.Join(dir, part)
		entries, err := os.ReadDir(path)
		if _, unmarked := os.Lstat(filepath.Join(path, ReportMarker)); len(entries) > 0 && unmarked != nil {
			return usage.Errorf("the evidence cannot go into %s, because %s has files that mctl did not write: name another folder, such as %s", dir, path, filepath.Join(dir, "evidence"))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usage.Errorf("the evidence cannot go into %s: %v: name another folder", dir, err)
		}
	}
	return nil
}

// A folder is one part of the evidence, open for writing. Only its owner can read what it makes.
type folder struct {
	root   *os.Root
	mu     sync.Mutex
	marker *os.File
}

// openFolder removes what an earlier collect wrote there.
func openFolder(path string) (*folder, error) {
	if err := cmp.Or(removeEvidence(path), os.MkdirAll(path, 0o700)); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	marker, err := root.OpenFile(ReportMarker, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = marker.WriteString(markerHeading)
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &folder{root: root, marker: marker}, nil
}

func (f *folder) close() { _, _ = f.marker.Close(), f.root.Close() }

// create makes a file that does not exist yet, and lists it.
func (f *folder) create(name string) (*os.File, error) {
	if err := f.root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return nil, err
	}
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s is there already, and stays as it is: move it, or name another folder", filepath.Join(f.root.Name(), name))
	} else if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := fmt.Fprintf(f.marker, "%q\n", name); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// removeEvidence removes the files that a folder's marker lists, and the folders that are empty then.
func removeEvidence(path string) error {
	listed, err := os.ReadFile(filepath.Join(path, ReportMarker))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if len(listed) == 0 {
		return os.RemoveAll(path)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	for line := range strings.Lines(string(listed)) {
		name, err := strconv.Unquote(strings.TrimSpace(line))
		for ; err == nil && name != "."; name = filepath.Dir(name) {
			err = root.Remove(name) // what stays is reported if it is in the way
		}
	}
	return nil
}

// The bounds on the evidence of tests that named no folder for it.
const (
	foldersKept = 20
	bytesKept   = 1 << 30
)

// Trim removes the oldest evidence from the folders in dir, down to the bounds. The newest always stays.
func Trim(dir string) {
	type found struct {
		path    string
		written time.Time
	}
	var all []found
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if marker, err := os.Stat(filepath.Join(path, runPart, ReportMarker)); err == nil {
			all = append(all, found{path, marker.ModTime()})
		}
	}
	slices.SortFunc(all, func(a, b found) int { return b.written.Compare(a.written) })
	var total int64
	for i, f := range all {
		_ = filepath.Walk(f.path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return nil
		})
		if i == 0 || i < foldersKept && total <= bytesKept {
			continue
		}
		// What cannot be removed now is tried again after the next failure.
		for _, part := range []string{filepath.Join(f.path, machinesPart), filepath.Join(f.path, runPart)} {
			if removeEvidence(part) == nil {
				_, _ = os.Remove(filepath.Join(part, ReportMarker)), os.Remove(part)
			}
		}
		_ = os.Remove(f.path)
	}
}
