package inputs

import (
	"path/filepath"
	"strings"
)

// Roots are the folders from which paths count, so that a file has one label in every checkout and on
// every host. A label is a path from the lab's folder, an absolute path, or begins with a root's name.
type Roots struct {
	Lab, Home string
	// State is the folder of this one lab's records, and Program the installation of what a step runs. Both may be empty.
	State, Program string
}

// The names of the roots in labels.
const (
	homeRoot    = "~"
	stateRoot   = "$state"
	programRoot = "$ansible"
)

// IsWithin reports whether a path is the folder, or lies in it.
func IsWithin(path, folder string) bool {
	return folder != "" && (path == folder || folder == "/" || strings.HasPrefix(path, folder+"/"))
}

func commonFolder(a, b string) string {
	for !IsWithin(b, a) && a != filepath.Dir(a) {
		a = filepath.Dir(a)
	}
	return a
}

// Checkout returns the highest folder above the lab that may move with it. The home does not, and nor does one such as /tmp.
func (r Roots) Checkout() string {
	top := r.Lab
	for above := filepath.Dir(top); !r.staysBehind(above); above = filepath.Dir(top) {
		top = above
	}
	return top
}

func (r Roots) staysBehind(folder string) bool {
	return IsWithin(r.Home, folder) || filepath.Dir(folder) == filepath.Dir(filepath.Dir(folder))
}

// Label returns what a path is called. One that shares a folder with the lab is taken to be of the same checkout.
func (r Roots) Label(path string) string {
	switch shared := commonFolder(path, r.Lab); {
	case !filepath.IsAbs(path):
		return path
	case IsWithin(path, r.State):
		return stateRoot + path[len(r.State):]
	case IsWithin(path, r.Program):
		return programRoot + path[len(r.Program):]
	case shared != r.Lab && (shared == "/" || (strings.HasPrefix(path, r.Home+"/.") && IsWithin(r.Home, shared))):
		return r.fixedLabel(path)
	}
	relative, _ := filepath.Rel(r.Lab, path)
	if first, _, _ := strings.Cut(relative, "/"); first == homeRoot || first == stateRoot || first == programRoot {
		return "./" + relative
	}
	return relative
}

// fixedLabel returns a label that does not move with the checkout.
func (r Roots) fixedLabel(path string) string {
	if r.Home != "/" && IsWithin(path, r.Home) {
		return homeRoot + path[len(r.Home):]
	}
	return path
}

// Path is the reverse of Label.
func (r Roots) Path(label string) string {
	first, rest, _ := strings.Cut(label, "/")
	switch first {
	case "":
		return label
	case homeRoot:
		return filepath.Join(r.Home, rest)
	case stateRoot:
		return filepath.Join(r.State, rest)
	case programRoot:
		return filepath.Join(r.Program, rest)
	}
	return filepath.Join(r.Lab, label)
}

// ShortLabel is the label that the records of running labs have in a step's settings: the path from
// dir, or for a file further away ".../" and its name.
func ShortLabel(dir, path string) string {
	if !filepath.IsAbs(path) {
		return path
	}
	relative, _ := filepath.Rel(dir, path)
	if filepath.IsLocal(relative) || filepath.Base(relative) == ".." {
		return relative
	}
	return ".../" + filepath.Base(path)
}
