package ansible

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
)

// A Version is a release of ansible-core: 2.N.
type Version int

func (v Version) String() string { return fmt.Sprintf("ansible-core 2.%d", int(v)) }

// Version asks Ansible's Python, which answers ten times as fast as --version.
func (r Run) Version(ctx context.Context) (Version, error) {
	python, err := r.python(ctx)
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, python[0], slices.Concat(python[1:], []string{"-c", "from ansible.release import __version__ as v; print(v)"})...)
	cmd.Dir, cmd.Env = "/", r.Environ // -c would import from the lab's folder
	out, err := cmd.Output()
	var v Version
	if err == nil {
		_, err = fmt.Sscanf(string(out), "2.%d", &v)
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
