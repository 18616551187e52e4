package provision

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
)

// PythonMisfits says which of the machines have a catalog image on whose Python the Ansible of
// a step would fail. Where Ansible's version cannot be learnt, the step will say what is wrong.
func PythonMisfits(ctx context.Context, lab *machinefile.Lab, environ, machines []string) []string {
	var misfits []string
	versions := map[string]ansible.Version{} // by a step's command
	for _, step := range lab.Steps {
		for _, name := range step.Hosts {
			config, _ := lab.Machine(name)
			release, inCatalog := image.FindRelease(config.Image)
			_, ownPython := config.Vars["ansible_python_interpreter"]
			if step.Ansible == nil || !inCatalog || ownPython || !slices.Contains(machines, name) {
				continue
			}
			command := step.Ansible.Command
			if _, known := versions[command]; !known {
				versions[command] = ansibleVersion(ctx, command, lab.Dir, environ)
			}
			if misfit := misfitOf(versions[command], release); misfit != "" && !slices.Contains(misfits, misfit) {
				misfits = append(misfits, misfit)
			}
		}
	}
	return misfits
}

// ansibleVersion returns zero if it cannot tell.
func ansibleVersion(ctx context.Context, command, dir string, environ []string) ansible.Version {
	path, err := ansible.Locate(command)
	if err != nil {
		return 0
	}
	version, _ := ansible.Run{Ansible: machinefile.Ansible{Command: path}, Dir: dir, Environ: environ}.Version(ctx)
	return version
}

// DefaultMisfit is PythonMisfits for the image of `mctl init` and the usual Ansible.
func DefaultMisfit(ctx context.Context, environ []string) string {
	release, _ := image.FindRelease(image.Default)
	return misfitOf(ansibleVersion(ctx, "", "", environ), release)
}

func misfitOf(version ansible.Version, release image.Release) string {
	if why := version.Misfit(release.Python); why != "" && version != 0 {
		return fmt.Sprintf("this Ansible does not fit %s: %s", release.Name, why)
	}
	return ""
}
