package inputs

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/evidence"
)

// A Trace is what an action has really read. It has digests, and no content. Its JSON form is a stored format.
type Trace struct {
	// Paths go by their labels.
	Paths map[string]Seen `json:"paths"`
	// Environment has the variables that it has looked up, and Settings what it has used of its Context.
	Environment map[string]string `json:"environment,omitempty"`
	Settings    map[string]string `json:"settings,omitempty"`
	// Logs has the labels of the files and folders that only display the run.
	Logs []string `json:"logs,omitempty"`
}

// IsLog reports whether a label is that of a log, or of a file in a folder of logs. The trace may be nil.
func (t *Trace) IsLog(label string) bool {
	return t != nil && slices.ContainsFunc(t.Logs, func(log string) bool { return IsWithin(label, log) })
}

// Seen is what an action found at a path. The digest is empty if there was nothing.
type Seen struct {
	File
	How How `json:"how"`
	// Without names the entries of a folder that do not count, because they are outputs.
	Without []string `json:"without,omitempty"`
}

// How says what an action has learnt of a path. The values are stored.
type How uint8

// The ways to look at a path.
const (
	Type    How = 1 << iota // whether it exists, as what, and whether it can be run
	AsLink                  // the same without following it, and a link's target
	Content                 // of a file
	Details                 // a file's size and whole mode, and so also its content
	Entries                 // the names and types in a folder
)

// A Context is what an action may use without stating it, beside files.
type Context struct {
	Environ []string
	// Program is the folder in which the action's program is installed, or empty.
	Program string
	// Settings are digests of what differs between copies of a lab. Each counts only for an action that has used it.
	Settings map[string]string
}

// LabFolder is a setting that every Context has.
const LabFolder = "the lab's path"

func (c Context) setting(name string, roots Roots) (digest string, exists bool) {
	if name == LabFolder {
		return Digest(roots.Lab), true
	}
	digest, exists = c.Settings[name]
	return digest, exists
}

func (c Context) lookupEnv(name string) (value string, set bool) {
	for _, entry := range slices.Backward(c.Environ) {
		if value, set = strings.CutPrefix(entry, name+"="); set {
			return value, true
		}
	}
	return "", false
}

func (c Context) getenv(name string) string {
	value, _ := c.lookupEnv(name)
	return value
}

func (r *Reader) digestOfVariable(name string, in Context) string {
	if value, set := in.lookupEnv(name); set {
		return Digest(value)
	}
	return ""
}

func (r *Reader) rootsIn(in Context) Roots {
	roots := r.roots
	roots.Program = in.Program
	return roots
}

func (t *Trace) digest() string {
	var parts []string
	for _, label := range slices.Sorted(maps.Keys(t.Paths)) {
		parts = append(parts, label, t.Paths[label].Digest)
	}
	return Digest(Digest(parts...), JSON(t.Environment), JSON(t.Settings))
}

// WithoutProgram leaves out the files of the action's program, whose upgrade is no edit.
func (t *Trace) WithoutProgram() *Trace {
	own := *t
	own.Paths, own.Settings = maps.Clone(t.Paths), nil
	maps.DeleteFunc(own.Paths, func(label string, _ Seen) bool { return strings.HasPrefix(label, programRoot+"/") })
	return &own
}

// Check returns what is no longer as the action found it. What it and the actions before it have written does not count.
func (r *Reader) Check(ctx context.Context, t *Trace, in Context, outputs Outputs) (changes Changes) {
	for name, was := range t.Settings {
		if now, _ := in.setting(name, r.roots); now != was {
			changes = append(changes, Change{Name: name + ", which it uses,", how: changed, setting: true})
		}
	}
	for name, was := range t.Environment {
		if now := r.digestOfVariable(name, in); now != was {
			changes = append(changes, Change{Name: "the environment variable " + name, how: howChanged(was, now), setting: true})
		}
	}
	roots := r.rootsIn(in)
	var files, folders Changes
	for label, was := range t.Paths {
		// An output is the actions' own, but for what else has come into a folder.
		if outputs.Has(label) && (was.How&Entries == 0 || !isFolder(roots.Path(label))) {
			continue
		}
		now := r.look(roots.Path(label), was.How, was.Without)
		switch c := (Change{Name: label, how: howChanged(was.Digest, now.Digest)}); {
		case ctx.Err() != nil:
			return Changes{c}
		case now.Digest == was.Digest:
		case was.How&Entries != 0 && c.how == changed:
			c.how = "has other entries"
			folders = append(folders, c)
		default:
			files = append(files, c)
		}
	}
	return slices.Concat(changes.sorted(), files.sorted(), folders.sorted())
}

func howChanged(was, now string) string {
	switch {
	case was == "":
		return added
	case now == "":
		return removed
	}
	return changed
}

// look returns what can be learnt of a path in those ways.
func (r *Reader) look(path string, how How, without []string) (file File) {
	var link string
	if how&AsLink != 0 {
		if target, err := os.Readlink(path); err == nil {
			link = " link " + Digest(target)
		}
	}
	info, err := os.Stat(path)
	switch {
	case isAbsent(err):
	case err != nil:
		file.Digest = "closed"
	case info.IsDir() && how&Entries != 0:
		file.Digest = "folder " + r.digestOfEntries(path, without)
	case !info.Mode().IsRegular():
		file.Digest = info.Mode().Type().String()
	case how&(Content|Details) == 0:
		file.Digest = fmt.Sprintf("file %o", info.Mode()&executable)
	default:
		modes := executable
		if how&Details != 0 {
			modes = allModes
		}
		if file, err = r.fileOf(path, info, modes); err != nil {
			file = File{Digest: "closed"}
		}
	}
	file.Digest += link
	return file
}

func (r *Reader) digestOfEntries(folder string, without []string) string {
	entries, err := os.ReadDir(folder)
	parts := []string{fmt.Sprint(err == nil)}
	for _, entry := range entries {
		name := entry.Name()
		if _, isOutput := slices.BinarySearch(without, name); !isOutput && !isSkipped(name) && !r.isReport(filepath.Join(folder, name), entry) {
			parts = append(parts, name, entry.Type().String())
		}
	}
	return Digest(parts...)
}

// isReport reports whether an entry is one of mctl's reports, or the file that its output goes to.
func (r *Reader) isReport(path string, entry fs.DirEntry) bool {
	if !IsWithin(path, r.roots.Lab) {
		return false
	}
	info, err := entry.Info()
	return err == nil && (r.outputs.has(info) || evidence.HoldsOnlyReports(path, info))
}
