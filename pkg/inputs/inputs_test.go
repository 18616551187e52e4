package inputs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newLab returns the folder of a lab inside a repository.
func newLab(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "lab")
	for _, name := range []string{
		"machinefile.yaml", "site.yml", "README.md", "roles/base/tasks/main.yml", "roles/base/templates/motd.j2", "group_vars/all.yml",
		"www/index.html", "../extra.yml", "../shared/common/tasks/main.yml", ".git/HEAD",
	} {
		write(t, filepath.Join(dir, name), "one")
	}
	ok(t, errors.Join(os.Symlink("../../shared/common", dir+"/roles/common"), os.Symlink("..", dir+"/roles/base/loop")))
	return dir
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	ok(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

func read(t *testing.T, dir string, from Sources) Set {
	t.Helper()
	set, err := NewReader(dir, []string{dir + "/machinefile.yaml"}).Read(t.Context(), from)
	ok(t, err)
	return set
}

func labels(s Set) string { return strings.Join(slices.Sorted(maps.Keys(s.Files)), " ") }

func TestLinksAreFollowedUnlessTheFilesAreSent(t *testing.T) {
	dir := newLab(t)
	roles := []string{dir + "/roles"}
	if got := labels(read(t, dir, Sources{Named: roles})); got != "roles/base/tasks/main.yml roles/base/templates/motd.j2 roles/common/tasks/main.yml" {
		t.Errorf("it has read %s", got)
	}
	const sent = "roles/base roles/base/loop roles/base/tasks roles/base/tasks/main.yml roles/base/templates roles/base/templates/motd.j2 roles/common"
	if got := labels(read(t, dir, Sources{Sent: roles})); got != sent {
		t.Errorf("it has sent %s", got)
	}
}

func TestADifferenceIsNamedAndAPossibleOutputIsNoEdit(t *testing.T) {
	dir := newLab(t)
	from := Sources{Settings: map[string]string{"the step": "a"}, Folders: []string{dir}, MayHoldOutputs: true}
	before := read(t, dir, from)
	from.Settings["the step"] = "b"
	ok(t, os.Remove(dir+"/README.md"))
	for _, name := range []string{"kubeconfig", "machinefile.yaml", "roles/new.yml", "site.yml", ".git/HEAD"} {
		write(t, dir+"/"+name, "other")
	}
	now := read(t, dir, from)
	if got := now.ChangesSince(before).String(); got != "the step changed, README.md is gone, kubeconfig is new, and 2 more" {
		t.Errorf("the changes are %s", got)
	}
	if got := now.EditsSince(before).String(); got != "the step changed, README.md is gone, roles/new.yml is new, and 1 more" {
		t.Errorf("the edits are %s", got)
	}
}

func TestAPatternMatchesFilesAndWholeFolders(t *testing.T) {
	dir := newLab(t)
	for pattern, want := range map[string]string{
		"site.yml":              "site.yml",
		"./*.{yml,md}":          "README.md site.yml",
		"group_vars/":           "group_vars/all.yml",
		"roles/**/*.j2":         "roles/base/templates/motd.j2",
		"roles/*/tasks":         "roles/base/tasks/main.yml roles/common/tasks/main.yml",
		"../shared/**":          ".../shared/common/tasks/main.yml",
		"../extra.yml":          "../extra.yml",
		dir + "/www/*":          "www/index.html",
		"**/HEAD":               "matches no file",
		"roles/none/**":         "matches no file",
		"roles/base/tasks/*.py": "matches no file",
	} {
		in, err := NewReader(dir, nil).Read(t.Context(), Sources{Patterns: []string{pattern}})
		got := ""
		if err != nil {
			got = strings.TrimPrefix(err.Error(), fmt.Sprintf("its input %q ", pattern))
		}
		if got += labels(in); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
}
