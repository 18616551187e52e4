package inputs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"mctl/pkg/evidence"
	"mctl/pkg/state"
)

// A fileSet knows its files by whatever path they are reached.
type fileSet []fs.FileInfo

func fileSetOf(paths ...string) (set fileSet) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			set = append(set, info)
		}
	}
	return set
}

func (s fileSet) has(file fs.FileInfo) bool {
	return slices.ContainsFunc(s, func(member fs.FileInfo) bool { return os.SameFile(member, file) })
}

// isSkipped reports whether a folder of that name is never an input. Python fills its own while Ansible runs.
func isSkipped(name string) bool {
	return name == ".git" || name == state.Folder || name == "__pycache__"
}

func isInSkipped(path string) bool { return slices.ContainsFunc(strings.Split(path, "/"), isSkipped) }

// Which bits of a file's mode count.
const (
	executable fs.FileMode = 0o100 // all that Git keeps
	allModes               = fs.ModePerm
)

// A walk adds files to one list of inputs.
type walk struct {
	*Reader
	ctx    context.Context
	into   Set
	modes  fs.FileMode
	asSent bool            // links inside a folder count as links, and folders count too
	seen   map[string]bool // the folders, and the files that were named
	filter *filter         // may be nil
}

// addAll adds files and whole folders. It passes over those that do not exist.
func (w walk) addAll(paths ...string) error {
	for _, path := range paths {
		if err := w.add(path, Label(w.dir, path), nil); err != nil {
			return err
		}
	}
	return nil
}

// addMatches adds the files and the whole folders that a pattern matches.
func (w walk) addMatches(pattern string) error {
	base, rest := doublestar.SplitPattern(filepath.Clean(pattern))
	if !filepath.IsAbs(base) {
		base = filepath.Join(w.dir, base)
	}
	if rest == ".." {
		return w.addAll(filepath.Dir(base))
	}
	// Not doublestar's own walk, which goes round a link that leads back up.
	w.filter = &filter{base: base, pattern: rest}
	if err := w.add(base, Label(w.dir, base), nil); err != nil || w.filter.matched {
		return err
	}
	return fmt.Errorf("its input %q matches no file", pattern)
}

// A filter keeps a walk to what a pattern matches.
type filter struct {
	base, pattern string
	matched       bool
}

// admits reports whether a path matches, and whether any below it may.
func (f *filter) admits(path string) (itself, below bool) {
	relative, _ := filepath.Rel(f.base, path)
	if relative == "." && f.pattern != "." {
		return false, true
	}
	itself = doublestar.MatchUnvalidated(f.pattern, relative)
	return itself, strings.Contains(f.pattern, "**") || strings.Count(relative, "/") < strings.Count(f.pattern, "/")
}

// add follows links, as Ansible does, unless the files are sent. above has the folders that the walk has come through.
func (w walk) add(path, label string, above fileSet) error {
	filter := w.filter
	if filter != nil {
		if itself, below := filter.admits(path); itself {
			w.filter = nil // all that is in it counts
		} else if !below {
			return nil
		}
	}
	stat, sent := os.Stat, w.asSent && len(above) > 0
	if sent {
		stat = os.Lstat
	}
	info, err := stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err := cmp.Or(err, w.ctx.Err()); err != nil {
		return err
	}
	whole := w.filter == nil
	if whole && filter != nil {
		filter.matched = true
	}
	if (whole && w.seen[path]) || above.has(info) || w.outputs.has(info) || (len(above) > 0 && evidence.IsReport(path, info)) {
		return nil
	}
	if len(above) > 0 && filter == nil && w.machinefiles.has(info) {
		return nil
	}
	if whole && (len(above) == 0 || info.IsDir()) {
		w.seen[path] = true
	}
	if sent || (whole && !info.IsDir()) {
		err = w.addFile(path, label, info)
	}
	if err != nil || !info.IsDir() {
		return err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); err == nil && !isSkipped(name) {
			err = w.add(filepath.Join(path, name), filepath.Join(label, name), append(above, info))
		}
	}
	return err
}

// addListed adds what a sync sends, with its links as links.
func (w walk) addListed(folder Listing) error {
	inReport := map[string]bool{}
	for _, name := range slices.DeleteFunc(slices.Clone(folder.Names), isInSkipped) {
		path := filepath.Join(folder.Root, name)
		info, err := os.Lstat(path)
		// The folder's own mode comes from whatever has made the checkout.
		if err != nil || name == "." || w.outputs.has(info) {
			continue
		}
		if inReport[filepath.Dir(name)] || evidence.HoldsOnlyReports(path, info) {
			inReport[name] = true
			continue
		}
		if err := w.addFile(path, filepath.Join(Label(w.dir, folder.Root), name), info); err != nil {
			return err
		}
	}
	return nil
}

func (w walk) addFile(path, label string, info fs.FileInfo) (err error) {
	var file File
	switch {
	case info.Mode().IsRegular():
		file.Stamp = stampOf(info)
		file.Digest, err = w.hash(path, file.Stamp)
	case info.Mode().Type() == fs.ModeSymlink:
		file.Digest, err = os.Readlink(path)
		file.Digest = Digest("link", file.Digest)
	case !info.IsDir():
		return nil // a socket or a pipe has no content
	}
	file.Digest += fmt.Sprintf(" %o", info.Mode()&w.modes)
	// Two files outside the lab's folder may have one label.
	if other, taken := w.into.Files[label]; taken && other != file {
		file = File{Digest: Digest(other.Digest, file.Digest)}
	}
	w.into.Files[label] = file
	return err
}
