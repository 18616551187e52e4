package inputs

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"syscall"
)

// A Version is what a path has at one time. The zero value says that there is nothing.
type Version struct {
	Kind VersionKind `json:"kind,omitempty"`
	// Content is a file's digest, or a link's target.
	Content string      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
}

// A VersionKind is the type of what a path has.
type VersionKind string

// The kinds of version.
const (
	Absent VersionKind = ""
	Plain  VersionKind = "file"
	Folder VersionKind = "folder"
	Link   VersionKind = "link"
	Other  VersionKind = "other" // a socket, or something that cannot be read
)

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENAMETOOLONG)
}

// VersionOf returns what a path has now. It does not follow a link.
func VersionOf(path string) Version {
	return versionOf(path, func(fs.FileInfo) (string, error) { return hashFile(path, nil) })
}

// VersionOf is the function of that name, for a file that may have been read before.
func (r *Reader) VersionOf(path string) Version {
	return versionOf(path, func(info fs.FileInfo) (string, error) { return r.hash(path, info) })
}

func versionOf(path string, hash func(fs.FileInfo) (string, error)) (v Version) {
	info, err := os.Lstat(path)
	switch {
	case isAbsent(err):
		return v
	case err != nil:
	case info.IsDir():
		v = Version{Kind: Folder, Mode: info.Mode().Perm()}
	case info.Mode().IsRegular():
		v = Version{Kind: Plain, Mode: info.Mode().Perm()}
		v.Content, err = hash(info)
	case info.Mode().Type() == fs.ModeSymlink:
		v.Kind = Link
		v.Content, err = os.Readlink(path)
	}
	if err != nil || v.Kind == Absent {
		return Version{Kind: Other}
	}
	return v
}

// SameContent compares two versions without their modes.
func (v Version) SameContent(other Version) bool {
	return v.Kind == other.Kind && v.Content == other.Content
}

// An Output is a path on the host that an action has changed.
type Output struct {
	Before Version `json:"before"`
	After  Version `json:"after"`
	// Read says that what the path had before was an input. Overwritten says that it made no difference.
	Read        bool `json:"read,omitempty"`
	Overwritten bool `json:"overwritten,omitempty"`
	// Shared says that a guest wrote it to a shared folder, and so has it.
	Shared bool `json:"shared,omitempty"`
}

// Accepts reports whether the action would have had the same result with that version in the output's place.
func (o Output) Accepts(now Version) bool {
	return now.SameContent(o.Before) || (now.SameContent(o.After) && !o.Read) || (now.Kind == Absent && o.Overwritten)
}

// Outputs go by their labels.
type Outputs map[string]Output

// Then returns the outputs of two actions in a row.
func (all Outputs) Then(later Outputs) Outputs {
	both := Outputs{}
	maps.Copy(both, all)
	for label, o := range later {
		if earlier, written := all[label]; written {
			o.Before, o.Read, o.Overwritten = earlier.Before, earlier.Read, earlier.Overwritten
		}
		both[label] = o
	}
	return both
}

// Has reports whether a label is an output's.
func (all Outputs) Has(label string) bool {
	_, has := all[label]
	return has
}
