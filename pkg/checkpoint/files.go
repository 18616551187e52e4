package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"mctl/pkg/copy"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/system"
)

// A Reader finds and hashes a lab's inputs. It reads a file once, and again only after a write to it.
type Reader struct {
	file    *machinefile.Lab
	environ []string
	// A folder's inputs leave out the machinefile, which counts by what it says, and the files that
	// mctl's own output goes to.
	machinefiles, outputs fileSet
	digests               map[uint64]string // by stamp
	buffer                []byte
}

// NewReader returns one for a lab whose steps run with that environment.
func NewReader(file *machinefile.Lab, environ []string) *Reader {
	return &Reader{
		file: file, environ: environ, machinefiles: fileSetOf(file.Sources()...), outputs: fileSetOf("/dev/stdout", "/dev/stderr"),
		digests: map[uint64]string{}, buffer: make([]byte, 64<<10),
	}
}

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

// label returns what a path is called among the inputs. It is the same in every checkout.
func (r *Reader) label(path string) string {
	if !filepath.IsAbs(path) {
		return path
	}
	relative, _ := filepath.Rel(r.file.Dir, path)
	if filepath.IsLocal(relative) || filepath.Base(relative) == ".." {
		return relative
	}
	return ".../" + filepath.Base(path)
}

// Which bits of a file's mode count.
const (
	executable fs.FileMode = 0o100 // all that Git keeps
	allModes               = fs.ModePerm
)

// A walk adds files to one list of inputs.
type walk struct {
	*Reader
	ctx    context.Context
	into   Inputs
	modes  fs.FileMode
	seen   map[string]bool // the folders, and the files that were named
	filter *filter         // may be nil
}

func (r *Reader) walk(ctx context.Context, into Inputs, modes fs.FileMode) walk {
	return walk{Reader: r, ctx: ctx, into: into, modes: modes, seen: map[string]bool{}}
}

// addAll adds files and whole folders. It passes over those that do not exist.
func (w walk) addAll(paths ...string) error {
	for _, path := range paths {
		if err := w.add(path, w.label(path), nil); err != nil {
			return err
		}
	}
	return nil
}

// addMatches adds the files and the whole folders that a pattern matches.
func (w walk) addMatches(pattern string) error {
	base, rest := doublestar.SplitPattern(filepath.Clean(pattern))
	if !filepath.IsAbs(base) {
		base = filepath.Join(w.file.Dir, base)
	}
	if rest == ".." {
		return w.addAll(filepath.Dir(base))
	}
	// Not doublestar's own walk, which goes round a link that leads back up.
	w.filter = &filter{base: base, pattern: rest}
	if err := w.add(base, w.label(base), nil); err != nil || w.filter.matched {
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

// add follows links, as Ansible does. above has the folders that the walk has come through.
func (w walk) add(path, label string, above fileSet) error {
	filter := w.filter
	if filter != nil {
		if itself, below := filter.admits(path); itself {
			w.filter = nil // all that is in it counts
		} else if !below {
			return nil
		}
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err := cmp.Or(err, w.ctx.Err()); err != nil {
		return err
	}
	whole := w.filter == nil
	if whole && filter != nil {
		filter.matched = true
	}
	if (whole && w.seen[path]) || above.has(info) || w.outputs.has(info) || (len(above) > 0 && state.IsReport(path, info)) {
		return nil
	}
	if len(above) > 0 && filter == nil && w.machinefiles.has(info) {
		return nil
	}
	if whole && (len(above) == 0 || info.IsDir()) {
		w.seen[path] = true
	}
	if !info.IsDir() && whole {
		return w.addFile(path, label, info)
	} else if !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); err == nil && !isSkipped(name) {
			err = w.add(filepath.Join(path, name), filepath.Join(label, name), append(above, info))
		}
	}
	return err
}

// addSynced adds what a sync sends, with its links as links.
func (w walk) addSynced(folder machinefile.Sync) error {
	if folder.Type == machinefile.VirtioFS {
		return w.addAll(folder.From)
	}
	names, err := copy.SyncedNames(folder)
	if err != nil {
		return fmt.Errorf("listing %s: %w", folder.From, err)
	}
	inReport := map[string]bool{} // a folder comes before what is in it
	for _, name := range slices.DeleteFunc(names, isInSkipped) {
		path := filepath.Join(folder.From, name)
		info, err := os.Lstat(path)
		// The folder's own mode comes from whatever has made the checkout.
		if err != nil || name == "." || w.outputs.has(info) {
			continue
		}
		if inReport[filepath.Dir(name)] || state.HoldsOnlyReports(path, info) {
			inReport[name] = true
			continue
		}
		if err := w.addFile(path, filepath.Join(w.label(folder.From), name), info); err != nil {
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
		file.Digest = digestOf("link", file.Digest)
	case !info.IsDir():
		return nil // a socket or a pipe has no content
	}
	file.Digest += fmt.Sprintf(" %o", info.Mode()&w.modes)
	// Two files outside the lab's folder may have one label.
	if other, taken := w.into.Files[label]; taken && other != file {
		file = File{Digest: digestOf(other.Digest, file.Digest)}
	}
	w.into.Files[label] = file
	return err
}

func (r *Reader) hash(path string, stamp uint64) (string, error) {
	if digest, known := r.digests[stamp]; known {
		return digest, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	// Given the file itself, io would make a new buffer for each.
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, r.buffer); err != nil {
		return "", err
	}
	r.digests[stamp] = hex.EncodeToString(sum.Sum(nil)[:16])
	return r.digests[stamp], nil
}

// remember spares the reading of files that have not been written to since the inputs were listed.
func (r *Reader) remember(in Inputs) {
	for _, file := range in.Files {
		if content, _, _ := strings.Cut(file.Digest, " "); file.Stamp != 0 {
			r.digests[file.Stamp] = content
		}
	}
}

// stampOf includes the time of the inode's last change, which no tool can set back.
func stampOf(info fs.FileInfo) uint64 {
	stat, _ := info.Sys().(*syscall.Stat_t)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %d", stat.Dev, stat.Ino, stat.Size, info.ModTime().UnixNano(), system.ChangeTime(info)))
	return binary.BigEndian.Uint64(sum[:])
}
