package ansible

import (
	"context"
	"fmt"
	"strings"

	"mctl/pkg/image"
	"mctl/pkg/model"
)

// A Version is a release of ansible-core: 2.Minor.Patch.
type Version struct{ Minor, Patch int }

func (v Version) String() string { return fmt.Sprintf("ansible-core 2.%d.%d", v.Minor, v.Patch) }

// Version asks Ansible's Python for the version, which is ten times faster than --version.
func (r Run) Version(ctx context.Context) (Version, error) {
	python, err := r.python(ctx)
	if err != nil {
		return Version{}, err
	}
	out, err := r.runPython(ctx, python, "from ansible.release import __version__ as v; print(v)")
	var v Version
	if err == nil {
		_, err = fmt.Sscanf(out, "2.%d.%d", &v.Minor, &v.Patch)
	}
	return v, err
}

// Misfit says why the release fails on a guest of that image and cloud-config, or nothing. It knows only
// the pairs that do fail: many that Ansible does not support work all the same.
func (v Version) Misfit(guest image.Release, cloudInit model.Vars) string {
	oldest := 5
	switch {
	case v.Minor >= 20:
		oldest = 9
	case v.Minor >= 18:
		oldest = 8
	case v.Minor >= 17:
		oldest = 7
	}
	const bindings = "python3-libdnf5" // which ansible-core 2.19 and later install by themselves
	dnf5 := strings.HasPrefix(guest.Name, "fedora/")
	switch {
	case guest.Python < oldest:
		return fmt.Sprintf("it has Python 3.%d, and %s needs 3.%d or later: use ansible-core 2.16, or install a newer Python in the guest and set ansible_python_interpreter", guest.Python, v, oldest)
	case guest.Python >= 15 && v.Minor >= 19 && v.Minor <= 21:
		return fmt.Sprintf("it has Python 3.15 or later, on which every module of %s is likely to fail: use ansible-core 2.22 or later, or an older image", v)
	case dnf5 && (v.Minor < 16 || v.Minor == 16 && v.Patch < 6):
		return fmt.Sprintf("it has dnf5, with which the package tasks of %s fail: use ansible-core 2.16.6 or later", v)
	case dnf5 && v.Minor < 19 && !strings.Contains(fmt.Sprint(cloudInit), bindings):
		return fmt.Sprintf("the package tasks of %s need %s in the guest: give the machine `cloud_init: {packages: [%[2]s]}`", v, bindings)
	case guest.Python >= 12 && v.Minor < 16:
		return fmt.Sprintf("it has Python 3.12 or later, on which `uri` and `get_url` of %s fail: use ansible-core 2.16 or later", v)
	}
	return ""
}
