package machinefile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// The kinds of step import this package, so TestMain hands them in from outside.
var (
	Kinds     []StepKind
	AnsibleOf func(Step) *Ansible
)

// settingsOf returns a step's action as text, with its type.
func settingsOf(s Step) string { return fmt.Sprintf("%T%+[1]v", s.Action) }

// withImage is a first line that gives every machine an image which exists.
const withImage = "defaults: {image: a.img}\n"

func testEnv(name string) (string, bool) {
	value, ok := map[string]string{
		"HOME": "/home/me", "N": "2", "EMPTY": "", "NESTED": "${env:N}", "YAML": "a: [b]\n# c",
	}[name]
	return value, ok
}

// enterLab moves into a new folder that holds a.img and site.yml.
func enterLab(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	write(t, "a.img", "")
	write(t, "site.yml", "")
	return dir
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func write(t failer, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatalf("%v", err)
	}
}

func load(t failer, content string) (*Lab, error) {
	t.Helper()
	write(t, "m.yaml", content)
	return Load("m.yaml", testEnv, Kinds)
}

func mustLoad(t failer, content string) *Lab {
	t.Helper()
	lab, err := load(t, content)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, content)
	}
	return lab
}

func equal[T any](t failer, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("\n got: %#v\nwant: %#v", got, want)
	}
}

func wantProblems(t failer, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[Problems](err); !ok || err.Error() != want {
		t.Fatalf("\n got: %v\nwant: %s", err, want)
	}
}
