package guesttest

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Files is a root disk. It holds the content of each regular file by its absolute path, so a copy of the map is a
// snapshot. What else there is to know of a file, a folder or a link is under its path with a NUL behind it.
type Files map[string]string

const metaSuffix = "\x00"

// meta is what a guest's stat and readlink would say.
type meta struct {
	Mode     fs.FileMode
	Modified int64  // of a regular file, in nanoseconds
	Target   string // of a link
}

const metaFormat = "%d %d %q"

func (f Files) setMeta(name string, m meta) {
	f[name+metaSuffix] = fmt.Sprintf(metaFormat, uint32(m.Mode), m.Modified, m.Target)
}

func (f Files) meta(name string) meta {
	m := meta{Mode: 0o644}
	_, _ = fmt.Sscanf(f[name+metaSuffix], metaFormat, &m.Mode, &m.Modified, &m.Target) // a file that no command wrote has none
	return m
}

// names returns the paths of all files, folders and links, each folder before its content.
func (f Files) names() (all []string) {
	for key := range f {
		all = append(all, strings.TrimSuffix(key, metaSuffix))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Write replaces a file as a program in the guest would.
func (f Files) Write(name, content string) {
	f[name] = content
	f.setMeta(name, meta{Mode: f.meta(name).Mode.Perm(), Modified: time.Now().UnixNano()})
}

// Describe returns the mode and the content of all that commands have made or changed, by path: "-rw-r--r-- text",
// "Lrwxrwxrwx target" or "drwxr-xr-x ". It leaves out times and the guest's identity, so two guests that ran the
// same steps have the same description.
func (f Files) Describe() map[string]string {
	all := map[string]string{}
	for _, name := range f.names() {
		if m := f.meta(name); f[name+metaSuffix] != "" {
			all[name] = fmt.Sprintf("%s %s%s", m.Mode, f[name], m.Target)
		}
	}
	return all
}

// MarshalJSON keeps content that is not UTF-8.
func (f Files) MarshalJSON() ([]byte, error) {
	if f == nil {
		return json.Marshal(nil)
	}
	encoded := map[string][]byte{}
	for key, content := range f {
		encoded[key] = append([]byte{}, content...)
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON adds to the files, and removes those that are null.
func (f *Files) UnmarshalJSON(data []byte) error {
	var encoded map[string][]byte
	if err := json.Unmarshal(data, &encoded); err != nil || encoded == nil {
		return err
	}
	if *f == nil {
		*f = Files{}
	}
	for key, content := range encoded {
		if (*f)[key] = string(content); content == nil {
			delete(*f, key)
		}
	}
	return nil
}

// Changes returns the JSON that, unmarshalled into a copy of base, makes that equal to f.
func (f Files) Changes(base Files) []byte {
	changes := map[string][]byte{}
	for key := range base {
		changes[key] = nil
	}
	for key, content := range f {
		if old, exists := base[key]; exists && old == content {
			delete(changes, key)
		} else {
			changes[key] = append([]byte{}, content...)
		}
	}
	data, _ := json.Marshal(changes) // bytes always encode
	return data
}

// merge makes the changes that lead from before to after, and leaves alone what others have changed meanwhile.
func (f Files) merge(before, after Files) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, name := range both.names() {
		if before[name] == after[name] && before[name+metaSuffix] == after[name+metaSuffix] {
			continue
		}
		for _, key := range []string{name, name + metaSuffix} {
			if content, exists := after[key]; exists {
				f[key] = content
			} else {
				delete(f, key)
			}
		}
	}
}

// complete gives every file its meta and its folders, as pack would.
func (f Files) complete() {
	for _, name := range f.names() {
		f.setMeta(name, f.meta(name))
		for dir := path.Dir(name); dir != "/" && f[dir+metaSuffix] == ""; dir = path.Dir(dir) {
			f.setMeta(dir, meta{Mode: fs.ModeDir | 0o755})
		}
	}
}

// unpack writes complete files into an empty folder. No link can lead it out of there.
func (f Files) unpack(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	names := f.names()
	for _, name := range names {
		m, inside := f.meta(name), "."+name
		switch m.Mode.Type() {
		case fs.ModeDir:
			err = root.Mkdir(inside, 0o755)
		case fs.ModeSymlink:
			err = root.Symlink(m.Target, inside)
		default:
			if err = root.WriteFile(inside, []byte(f[name]), 0o600); err == nil {
				err = root.Chtimes(inside, time.Time{}, time.Unix(0, m.Modified))
			}
		}
		if err != nil {
			return err
		}
	}
	// Last, and from the inside, since a folder's mode may forbid writing to it.
	for _, name := range slices.Backward(names) {
		if m := f.meta(name); m.Mode.Type() != fs.ModeSymlink {
			if err := root.Chmod("."+name, m.Mode); err != nil {
				return err
			}
		}
	}
	return nil
}

// pack reads a folder in which nothing runs any more. It gives the owner the right to read and remove everything.
func pack(dir string) (Files, error) {
	f := Files{}
	return f, filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name, m := strings.TrimPrefix(file, dir), meta{Mode: info.Mode()}
		if m.Mode.IsDir() && m.Mode&0o700 != 0o700 || m.Mode.IsRegular() && m.Mode&0o400 == 0 {
			if err := os.Chmod(file, m.Mode|0o700); err != nil {
				return err
			}
		}
		switch m.Mode.Type() {
		case fs.ModeDir:
		case fs.ModeSymlink:
			m.Target, err = os.Readlink(file)
		case 0:
			var content []byte
			content, err = os.ReadFile(file)
			f[name], m.Modified = string(content), info.ModTime().UnixNano()
		default:
			return nil // a socket or a pipe does not outlive its command
		}
		if name != "" {
			f.setMeta(name, m)
		}
		return err
	})
}
