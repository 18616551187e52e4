package ansible

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

// PythonMisfits says which of the machines have a catalog image on whose Python the Ansible of
// a step would fail. Where Ansible's version cannot be learnt, the step will say what is wrong.
func PythonMisfits(ctx context.Context, lab *machinefile.Lab, environ, machines []string) []string {
	var misfits []string
	versions := map[string]Version{} // by a step's command
	for _, step := range lab.Steps {
		for _, name := range step.Hosts {
			config, _ := lab.Machine(name)
			release, inCatalog := image.FindRelease(config.Image)
			_, ownPython := config.Vars["ansible_python_interpreter"]
			if Of(step) == nil || !inCatalog || ownPython || !slices.Contains(machines, name) {
				continue
			}
			command := Of(step).Command
			if _, known := versions[command]; !known {
				versions[command] = versionOf(ctx, command, lab.Dir, environ)
			}
			if misfit := misfitOf(versions[command], release, config.CloudInit); misfit != "" && !slices.Contains(misfits, misfit) {
				misfits = append(misfits, misfit)
			}
		}
	}
	return misfits
}

// versionOf returns zero if it cannot tell.
func versionOf(ctx context.Context, command, dir string, environ []string) Version {
	path, err := Locate(command)
	if err != nil {
		return Version{}
	}
	version, _ := Run{Ansible: machinefile.Ansible{Command: path}, Dir: dir, Environ: environ}.Version(ctx)
	return version
}

// DefaultMisfit is PythonMisfits for the image of `mctl init` and the usual Ansible.
func DefaultMisfit(ctx context.Context, environ []string) string {
	release, _ := image.FindRelease(image.Default)
	return misfitOf(versionOf(ctx, "", "", environ), release, nil)
}

func misfitOf(version Version, release image.Release, cloudInit model.Vars) string {
	if why := version.Misfit(release, cloudInit); why != "" && version != (Version{}) {
		return fmt.Sprintf("this Ansible does not fit %s: %s", release.Name, why)
	}
	return ""
}
