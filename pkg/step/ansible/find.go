package ansible

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"mctl/pkg/remedy"
)

// Find returns the path of the ansible-playbook on PATH.
func Find() (string, error) { return remedy.Find("ansible-playbook", remedy.Ansible) }

// Locate returns the path of a step's command, having checked that it can be
// run. Without one it is Find.
func Locate(command string) (string, error) {
	if command == "" {
		return Find()
	}
	path, err := exec.LookPath(command)
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w: correct the step's `command`", command, errors.Unwrap(err))
	}
	return path, nil
}

// FindGalaxy returns the ansible-galaxy that is beside the ansible-playbook at
// command, and so of the same release, or else the one on PATH.
func FindGalaxy(command string) (string, error) {
	const name = "ansible-galaxy"
	candidates := []string{filepath.Join(filepath.Dir(command), name)}
	if target, err := filepath.EvalSymlinks(command); err == nil {
		candidates = append(candidates, filepath.Join(filepath.Dir(target), name))
	}
	for _, candidate := range append(candidates, name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither beside %s nor on PATH: it comes with ansible-core", name, command)
}

// A Version is a release of ansible-core: 2.N.
type Version int

func (v Version) String() string { return fmt.Sprintf("ansible-core 2.%d", int(v)) }

// Version asks Ansible's Python for the version, which is ten times faster than --version.
func (r Run) Version(ctx context.Context) (Version, error) {
	python, err := r.python(ctx)
	if err != nil {
		return 0, err
	}
	out, err := r.runPython(ctx, python, "from ansible.release import __version__ as v; print(v)")
	var v Version
	if err == nil {
		_, err = fmt.Sscanf(out, "2.%d", &v)
	}
	return v, err
}

// Misfit says why the release fails on a guest with Python 3.minor, or nothing. It knows only
// the pairs that do fail: many that Ansible does not support work all the same.
func (v Version) Misfit(minor int) string {
	oldest := 5
	switch {
	case v >= 20:
		oldest = 9
	case v >= 18:
		oldest = 8
	case v >= 17:
		oldest = 7
	}
	switch {
	case minor < oldest:
		return fmt.Sprintf("it has Python 3.%d, and %s needs 3.%d or later: use ansible-core 2.16, or install a newer Python in the guest and set ansible_python_interpreter", minor, v, oldest)
	case minor >= 12 && v < 16:
		return fmt.Sprintf("it has Python 3.12 or later, on which `uri` and `get_url` of %s fail: use ansible-core 2.16 or later", v)
	}
	return ""
}
