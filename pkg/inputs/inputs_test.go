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
	set, err := NewReader(Roots{Lab: dir}, []string{dir + "/machinefile.yaml"}, "").Read(t.Context(), from)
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

func TestADifferenceIsNamed(t *testing.T) {
	dir := newLab(t)
	from := Sources{Settings: map[string]string{"the step": "a"}, Parts: map[string]map[string]string{"the step": PartsOfJSON(`{"SkipTags":1,"Tags":1}`)}, Named: []string{dir}}
	before := read(t, dir, from)
	from.Settings["the step"], from.Parts = "b", map[string]map[string]string{"the step": PartsOfJSON(`{"SkipTags":2,"Tags":1}`)}
	ok(t, os.Remove(dir+"/README.md"))
	for _, name := range []string{"kubeconfig", "machinefile.yaml", "roles/new.yml", "site.yml", ".git/HEAD"} {
		write(t, dir+"/"+name, "other")
	}
	if got := read(t, dir, from).ChangesSince(before).String(); got != "the step changed (skip_tags), README.md is gone, kubeconfig is new, and 2 more" {
		t.Errorf("the changes are %s", got)
	}
}

func TestAFolderIsEnteredOnceHoweverManyLinksLeadToIt(t *testing.T) {
	dir := t.TempDir()
	const packages = 40 // a walk of every way would not end
	for i := range packages {
		write(t, fmt.Sprintf("%s/p%d/src/main.ts", dir, i), "")
		for j := max(0, i-3); j < i; j++ {
			ok(t, os.Symlink(fmt.Sprint("../p", j), fmt.Sprintf("%s/p%d/uses-p%d", dir, i, j)))
		}
	}
	for _, from := range []Sources{{Named: []string{dir}}, {Patterns: []string{"**/*.ts"}}, {Patterns: []string{"**/uses-p7/src/*"}}} {
		before := read(t, dir, from)
		write(t, dir+"/p7/src/main.ts", fmt.Sprint(from))
		if len(before.Files) > 8*packages || len(read(t, dir, from).ChangesSince(before)) == 0 {
			t.Errorf("%+v: it has %d files, or has missed an edit", from, len(before.Files))
		}
	}
}

func TestALabelLeadsBackToItsPathAndMovesOnlyWithWhatItBelongsTo(t *testing.T) {
	roots := Roots{Lab: "/home/me/repo/lab", Home: "/home/me", State: "/home/me/repo/lab/.mctl", Program: "/opt/venv"}
	for path, want := range map[string]string{
		"/home/me/repo/lab/site.yml": "site.yml", "/home/me/repo/roles/a/b": "../roles/a/b", "/home/me/repo/lab/~/x": "./~/x", "/etc/hosts": "/etc/hosts",
		"/home/me/.ansible/roles": "~/.ansible/roles", "/opt/venv/lib/a.py": "$ansible/lib/a.py", "/home/me/repo/lab/.mctl/facts": "$state/facts",
	} {
		if label := roots.Label(path); label != want || roots.Path(label) != path {
			t.Errorf("%s has the label %s, which leads to %s", path, label, roots.Path(label))
		}
	}
}

func TestAPathThatThePlayWritesOutInFullStaysBehindWhenTheCheckoutMoves(t *testing.T) {
	first, second := newLab(t), newLab(t)
	extra := filepath.Join(first, "../extra.yml")
	for _, dir := range []string{first, second} {
		write(t, dir+"/site.yml", "vars_files: "+extra)
	}
	rec := Recording{Looks: []Look{{Path: first + "/site.yml", How: Content}, {Path: extra, How: Content}}}
	trace := NewReader(Roots{Lab: first}, nil, "").Resolve(t.Context(), &rec, Context{}, nil).Trace
	write(t, extra, "two")
	if got := NewReader(Roots{Lab: second}, nil, "").Check(t.Context(), trace, Context{}, nil).String(); got != extra+" changed" {
		t.Errorf("got %q", got)
	}
}

func TestAFileThatChangesAfterItWasReadIsAnObstacle(t *testing.T) {
	dir := newLab(t)
	for name, stamp := range map[string]string{"site.yml": "1:1", "README.md": "", "gone": "1:1"} {
		rec := Recording{Looks: []Look{{Path: dir + "/" + name, How: Content, Stamp: stamp}}}
		if got := NewReader(Roots{Lab: dir}, nil, "").Resolve(t.Context(), &rec, Context{}, nil).Obstacle; got != name+" changed while it ran" {
			t.Errorf("got %q", got)
		}
	}
}

func TestALargeFileIsReadOnceAfterItWasTouched(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/iso", "")
	ok(t, os.Truncate(dir+"/iso", largeSize))
	digest := func() string { return NewReader(Roots{Lab: dir}, nil, dir+"/memo").VersionOf(dir + "/iso").Content }
	first := digest()
	memo, err := os.ReadFile(dir + "/memo")
	ok(t, err)
	write(t, dir+"/memo", strings.Replace(string(memo), first, Digest("remembered"), 1))
	if digest() != Digest("remembered") {
		t.Error("it was read again")
	}
	ok(t, os.Truncate(dir+"/iso", largeSize+1))
	if digest() == Digest("remembered") {
		t.Error("it was not read after a write")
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
		"../shared/**":          "../shared/common/tasks/main.yml",
		"../extra.yml":          "../extra.yml",
		dir + "/www/*":          "www/index.html",
		"**/HEAD":               "matches no file",
		"roles/none/**":         "matches no file",
		"roles/base/tasks/*.py": "matches no file",
	} {
		in, err := NewReader(Roots{Lab: dir}, nil, "").Read(t.Context(), Sources{Patterns: []string{pattern}})
		got := ""
		if err != nil {
			got = strings.TrimPrefix(err.Error(), fmt.Sprintf("its input %q ", pattern))
		}
		if got += labels(in); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
}

func TestAnOutputBesideALabInTheHomeTiesTheStepToThatLab(t *testing.T) {
	home := t.TempDir()
	roots := Roots{Lab: home + "/project", Home: home}
	rec := new(Recording)
	rec.Writing(home+"/kubeconfig-web", Output{})
	if err := os.WriteFile(home+"/kubeconfig-web", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := NewReader(roots, nil, "").Resolve(t.Context(), rec, Context{}, nil); got.Trace.Settings[LabFolder] == "" {
		t.Errorf("it would be restored beside any other lab: %+v", got)
	}
	for lab, want := range map[string]string{"/home/me/work/repo/tests": "/home/me/work", "/builds/repo/tests": "/builds/repo", "/home/me": "/home/me", "/lab": "/lab"} {
		if got := (Roots{Lab: lab, Home: "/home/me"}).Checkout(); got != want {
			t.Errorf("the checkout of %s is %s, want %s", lab, got, want)
		}
	}
}
