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
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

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
	asSent bool // links inside a folder count as links, and folders count too
	// everything says that only mctl's own folders are left out, as from a copy.
	everything bool
	// seen has the folders that were entered. No folder is entered twice, however many links lead to it.
	seen   map[visit]*visited
	filter *filter // may be nil
}

// A visit is a folder, and how much of a pattern the way to it has matched.
type visit struct {
	device, inode uint64
	progress      string
}

type visited struct {
	label    string
	hasFiles bool
}

// addAll adds files and whole folders. It passes over those that do not exist.
func (w walk) addAll(paths ...string) error {
	for _, path := range paths {
		if err := w.add(path, w.roots.Label(path), nil); err != nil {
			return err
		}
	}
	return nil
}

// addMatches adds the files and the whole folders that a pattern matches.
func (w walk) addMatches(pattern string) error {
	base, rest := doublestar.SplitPattern(filepath.Clean(pattern))
	if !filepath.IsAbs(base) {
		base = filepath.Join(w.roots.Lab, base)
	}
	if rest == ".." {
		return w.addAll(filepath.Dir(base))
	}
	// Not doublestar's own walk, which goes round a link that leads back up.
	w.filter, w.seen = &filter{base: base, pattern: rest}, map[visit]*visited{}
	if err := w.add(base, w.roots.Label(base), nil); err != nil || w.filter.matched {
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

// progress says which of the pattern's beginnings a folder matches. That decides what matches below it.
func (f *filter) progress(path string) string {
	relative, _ := filepath.Rel(f.base, path)
	var matches []bool
	for i, letter := range f.pattern + "/" {
		if start := f.pattern[:i]; letter == '/' {
			start += strings.Repeat("}", max(0, strings.Count(start, "{")-strings.Count(start, "}")))
			matches = append(matches, doublestar.MatchUnvalidated(start, relative))
		}
	}
	return fmt.Sprint(relative == ".", matches)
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
	if above.has(info) || w.outputs.has(info) || (len(above) > 0 && evidence.IsReport(path, info)) {
		return nil
	}
	if len(above) > 0 && filter == nil && !w.everything && w.machinefiles.has(info) {
		return nil
	}
	if sent || (whole && !info.IsDir()) {
		err = w.addFile(path, label, info)
	}
	if err != nil || !info.IsDir() {
		return err
	}
	return w.addEntries(path, label, append(above, info))
}

// addEntries adds what is in the last of the folders.
func (w walk) addEntries(path, label string, folders fileSet) error {
	var here visit
	if here.device, here.inode = identityOf(folders[len(folders)-1]); w.filter != nil {
		here.progress = w.filter.progress(path)
	}
	if first := w.seen[here]; first != nil {
		if first.hasFiles && first.label != label {
			w.into.Files[label] = File{Digest: Digest("the same as", first.label)}
		}
		return nil
	}
	first, before := &visited{label: label}, len(w.into.Files)
	w.seen[here] = first
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); err == nil && (!isSkipped(name) || w.everything && name != state.Folder) {
			err = w.add(filepath.Join(path, name), filepath.Join(label, name), folders)
		}
	}
	first.hasFiles = w.filter == nil || len(w.into.Files) > before
	return err
}

// addListed adds what a sync sends, with its links as links.
func (w walk) addListed(folder Listing) error {
	inReport, root := map[string]bool{}, w.roots.Label(folder.Root)
	for _, name := range slices.DeleteFunc(slices.Clone(folder.Names), isInSkipped) {
		path, label := filepath.Join(folder.Root, name), filepath.Join(root, name)
		info, err := os.Lstat(path)
		// The folder's own mode comes from whatever has made the checkout.
		if err != nil || name == "." || w.outputs.has(info) {
			continue
		}
		if inReport[filepath.Dir(name)] || evidence.HoldsOnlyReports(path, info) {
			inReport[name] = true
			continue
		}
		file, err := w.fileOf(path, info, w.modes)
		if err != nil {
			return err
		}
		other, counts := w.into.Files[storable(label)]
		file.Synced = !counts || other.Synced
		if counts && !info.Mode().IsRegular() && !other.Synced { // the action follows the link, and the sync does not
			file.Digest = Digest(other.Digest, file.Digest)
		}
		w.into.Files[storable(label)] = file
	}
	return w.ctx.Err()
}

// storable returns a label that JSON keeps as it is.
func storable(label string) string {
	if utf8.ValidString(label) {
		return label
	}
	return strconv.Quote(label)
}

func (w walk) addFile(path, label string, info fs.FileInfo) error {
	file, err := w.fileOf(path, info, w.modes)
	// What is sent counts with more of its mode than what is read, and comes first.
	if other, taken := w.into.Files[storable(label)]; file.Digest != "" && (!taken || other.Stamp != file.Stamp) {
		if taken {
			file = File{Digest: Digest(other.Digest, file.Digest)}
		}
		w.into.Files[storable(label)] = file
	}
	return err
}

// fileOf returns no digest for a socket or a pipe, which has no content.
func (r *Reader) fileOf(path string, info fs.FileInfo, modes fs.FileMode) (file File, err error) {
	switch {
	case info.Mode().IsRegular():
		file.Stamp = stampOf(info)
		file.Digest, err = r.hash(path, info)
	case info.Mode().Type() == fs.ModeSymlink:
		file.Digest, err = os.Readlink(path)
		file.Digest = Digest("link", file.Digest)
	case !info.IsDir():
		return file, nil
	}
	file.Digest += fmt.Sprintf(" %o", info.Mode()&modes)
	return file, err
}
