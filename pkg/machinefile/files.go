package machinefile

import (
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// CheckFiles returns Problems unless every file and folder that the lab names
// can be read.
func (l *Lab) CheckFiles() error {
	var r report
	checkFiles(&r, l.files)
	return r.err(l.File)
}

// CheckSteps is CheckFiles for what provisioning needs: the steps' files and the
// synced folders.
func (l *Lab) CheckSteps() error {
	var r report
	checkFiles(&r, slices.DeleteFunc(slices.Clone(l.files), func(f fileRef) bool { return !f.role.provisions() }))
	return r.err(l.File)
}

type fileRole int

const (
	imageFile fileRole = iota
	keyFile
	cloudInitFile
	stepFile
	stepFileOrFolder
	syncFolder
)

func (r fileRole) provisions() bool { return r != imageFile && r != keyFile && r != cloudInitFile }

// admits reports whether the role is one for a folder, or one for a file.
func (r fileRole) admits(folder bool) bool {
	return r == stepFileOrFolder || folder == (r == syncFolder)
}

// check tries the path. Its errors complete a sentence that starts with it.
func (r fileRole) check(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(err)
	}
	if !info.IsDir() && !r.admits(false) {
		return errors.New("is not a folder")
	}
	if info.IsDir() && r.admits(true) {
		folder, err := os.Open(path)
		if err != nil {
			return unreadable(err)
		}
		return folder.Close()
	}
	file, err := openRegular(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// A fileRef is a file that the lab names, kept for checking when it is needed.
type fileRef struct {
	role        fileRole
	at          *place
	typed, path string
	faults      []error // why there is no path
}

type fileKey struct {
	position
	path string
}

// filePath reads a path and makes it absolute.
func filePath(role fileRole) reader[string] {
	noun := "a file's path"
	if role.admits(true) {
		noun = "a path"
	}
	return fileIn(role, noun, func(text string, locate func(string) string) (string, error) { return locate(text), nil })
}

// fileIn reads text that may have a path in it, which parse passes to locate.
// Text with an unset variable gives the zero value, and a fault for CheckFiles.
func fileIn[V any](role fileRole, noun string, parse func(text string, locate func(string) string) (V, error)) reader[V] {
	return reader[V]{shape{noun: noun}, func(s scope, n *node) (value V, ok bool) {
		if n.kind != scalarNode {
			s.mismatch(n, noun)
			return value, false
		}
		ref := fileRef{role: role, at: &n.place}
		text, _, errs := s.substitute(n.text)
		for _, err := range errs {
			if _, unset := errors.AsType[unsetError](err); unset {
				ref.faults = append(ref.faults, err)
			} else {
				s.addError(&n.place, err)
			}
		}
		if s.unused || len(ref.faults) < len(errs) {
			return value, false
		}
		if len(errs) > 0 {
			s.note(ref)
			return value, true
		}
		value, err := parse(text, func(typed string) string {
			path, err := s.locateFile(typed)
			if ref.typed, ref.path = typed, path; err != nil {
				ref.faults = []error{err}
			}
			s.note(ref)
			return path
		})
		if err != nil {
			s.addError(&n.place, err)
		}
		return value, err == nil
	}}
}

func (l *loader) note(ref fileRef) {
	if k := (fileKey{ref.at.position, ref.path}); !l.noted[k] {
		l.noted[k], l.files = true, append(l.files, ref)
	}
}

func (l *loader) locateFile(typed string) (string, error) {
	if err := notBlank(typed); err != nil {
		return "", err
	}
	path, err := expandHome(typed, l.lookupEnv)
	if err != nil {
		return "", err
	}
	relative := !filepath.IsAbs(path)
	if relative {
		path = filepath.Join(filepath.Dir(l.file), path)
	}
	// An accent can be spelt in two ways, and the name on disk may have the other.
	dir, name := filepath.Split(path)
	for _, spelling := range []string{dir + norm.NFC.String(name), dir + norm.NFD.String(name), norm.NFC.String(path), norm.NFD.String(path)} {
		if spelling != path && !exists(path) && exists(spelling) {
			path = spelling
		}
	}
	path = filepath.Clean(path)
	l.relative[path] = l.relative[path] || relative
	return path, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func expandHome(path string, lookupEnv func(string) (string, bool)) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	home, _ := lookupEnv("HOME")
	if home == "" {
		current, err := user.Current()
		if err != nil {
			return "", errors.New("cannot expand ~, because HOME is not set")
		}
		home = current.HomeDir
	}
	return filepath.Join(home, path[1:]), nil
}

func checkFiles(r *report, files []fileRef) {
	for _, f := range files {
		for _, err := range f.faults {
			r.addError(f.at, err)
		}
		if f.path == "" || r.full() {
			continue
		}
		err := f.role.check(f.path)
		if err == nil {
			continue
		}
		hint := ""
		if errors.Is(err, errMissing) {
			hint = f.hint()
		}
		r.addf(f.at, "%q %v%s", shortPath(f.path), err, hint)
	}
}

// hint guesses what was meant by a file that does not exist.
func (f fileRef) hint() string {
	entries, _ := os.ReadDir(filepath.Dir(f.path))
	var siblings []string
	for _, e := range entries {
		if f.role.admits(e.IsDir()) {
			siblings = append(siblings, e.Name())
		}
	}
	if name := closest(filepath.Base(f.path), siblings); name != "" && name != filepath.Base(f.path) {
		dir, _ := filepath.Split(f.typed)
		return didYouMean(dir + name)
	}
	switch {
	case strings.Contains(f.typed, `\`):
		return `; folders are separated by "/"`
	case strings.Contains(f.typed, "$"):
		return "; a variable is written ${env:NAME}"
	}
	return ""
}
