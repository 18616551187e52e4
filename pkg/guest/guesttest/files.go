package guesttest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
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

// differences returns the paths at which two disks differ, each folder before its content.
func differences(a, b Files) []string {
	both := Files{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return slices.DeleteFunc(both.names(), func(name string) bool { return a[name] == b[name] && a[name+metaSuffix] == b[name+metaSuffix] })
}

// merge makes the changes that lead from before to after, and leaves alone what others have changed meanwhile.
func (f Files) merge(before, after Files) {
	for _, name := range differences(before, after) {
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

// unpack turns a folder that holds the old files into one that holds these. Both are complete. No link can lead it
// out of the folder.
func (f Files) unpack(dir string, old Files) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	changed := differences(old, f)
	for _, name := range changed {
		m, inside := f.meta(name), "."+name
		if old[name+metaSuffix] != "" && (!old.meta(name).Mode.IsDir() || !m.Mode.IsDir()) {
			err = root.RemoveAll(inside)
		}
		switch {
		case err != nil || f[name+metaSuffix] == "":
		case m.Mode.IsDir():
			err = root.MkdirAll(inside, 0o755)
		case m.Mode.Type() == fs.ModeSymlink:
			err = root.Symlink(m.Target, inside)
		default:
			err = cmp.Or(root.WriteFile(inside, []byte(f[name]), 0o600), root.Chtimes(inside, time.Time{}, time.Unix(0, m.Modified)))
		}
		if err != nil {
			return err
		}
	}
	// Last, and from the inside, since a folder's mode may forbid writing to it.
	for _, name := range slices.Backward(changed) {
		if m := f.meta(name); f[name+metaSuffix] != "" && m.Mode.Type() != fs.ModeSymlink {
			if err := root.Chmod("."+name, m.Mode); err != nil {
				return err
			}
		}
	}
	return nil
}

// pack adds what a folder holds under a path.
func (f Files) pack(dir, name string) error {
	file := dir + name
	info, err := os.Lstat(file)
	if err != nil {
		return err
	}
	m := meta{Mode: info.Mode()}
	// The guest's root reads everything, but the host's user has to ask.
	if m.Mode.IsDir() && m.Mode&0o500 != 0o500 || m.Mode.IsRegular() && m.Mode&0o400 == 0 {
		_ = os.Chmod(file, m.Mode|0o500) // the read reports it
		defer func() { _ = os.Chmod(file, m.Mode) }()
	}
	switch m.Mode.Type() {
	case fs.ModeDir:
		entries, err := os.ReadDir(file)
		for _, entry := range entries {
			// Another command may be removing files meanwhile.
			if failure := f.pack(dir, name+"/"+entry.Name()); !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
		if err != nil || name == "" {
			return err
		}
	case fs.ModeSymlink:
		if m.Target, err = os.Readlink(file); err != nil {
			return err
		}
	case 0:
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		f[name], m.Modified = string(content), info.ModTime().UnixNano()
	default:
		return nil // a socket or a pipe is no part of a disk's copy
	}
	f.setMeta(name, m)
	return nil
}
