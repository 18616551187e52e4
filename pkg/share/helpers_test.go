package share

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const awkward = "Réseaux (lab) & 100% it's [1]"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// plant makes entries in dir: "folder/", "file=text", "program*=text" or "link->target".
func plant(t *testing.T, dir string, entries ...string) string {
	t.Helper()
	for _, entry := range entries {
		link, target, isLink := strings.Cut(entry, "->")
		name, text, isFile := strings.Cut(link, "=")
		name, runs := strings.CutSuffix(name, "*")
		path := dir + "/" + name
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch {
		case isLink:
			check(t, os.Symlink(target, path))
		case isFile:
			check(t, os.WriteFile(path, []byte(text), 0o644))
		}
		if runs {
			check(t, os.Chmod(path, 0o755))
		}
	}
	return dir
}

// holds compares dir with entries as for plant, where only empty folders are named.
func holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		check(t, err)
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case path == dir:
		case entry.IsDir():
			if inside, _ := os.ReadDir(path); len(inside) == 0 {
				got = append(got, name+"/")
			}
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			got = append(got, name+"->"+target)
		default:
			if mode(t, path)&0o100 != 0 {
				name += "*"
			}
			text, _ := os.ReadFile(path)
			got = append(got, fmt.Sprintf("%s=%s", name, text))
		}
		return nil
	}))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("\n got: %.200q\nwant: %.200q", got, want)
	}
}

func mode(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	return info.Mode().Perm()
}
