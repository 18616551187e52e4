package lab

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/ansible"
	"mctl/pkg/image"
	"mctl/pkg/machinefile"
)

// ansibleMisfits says which of the machines have a catalog image on whose Python the Ansible of
// a step would fail. Where Ansible's version cannot be learnt, the step will say what is wrong.
func (l *Lab) ansibleMisfits(ctx context.Context, machines []string) []string {
	var misfits []string
	versions := map[string]ansible.Version{} // by a step's command
	for _, step := range l.file.Steps {
		for _, name := range step.Hosts {
			config, _ := l.file.Machine(name)
			release, inCatalog := image.FindRelease(config.Image)
			_, ownPython := config.Vars["ansible_python_interpreter"]
			if step.Ansible == nil || !inCatalog || ownPython || !slices.Contains(machines, name) {
				continue
			}
			command := step.Ansible.Command
			if _, known := versions[command]; !known {
				versions[command] = l.ansibleVersion(ctx, command)
			}
			if misfit := misfitOf(versions[command], release); misfit != "" && !slices.Contains(misfits, misfit) {
				misfits = append(misfits, misfit)
			}
		}
	}
	return misfits
}

// ansibleVersion returns zero if it cannot tell.
func (l *Lab) ansibleVersion(ctx context.Context, command string) ansible.Version {
	path, err := ansible.Locate(command)
	if err != nil {
		return 0
	}
	version, _ := ansible.Run{Ansible: machinefile.Ansible{Command: path}, Dir: l.file.Dir, Environ: l.Environ}.Version(ctx)
	return version
}

func misfitOf(version ansible.Version, release image.Release) string {
	if why := version.Misfit(release.Python); why != "" && version != 0 {
		return fmt.Sprintf("this Ansible does not fit %s: %s", release.Name, why)
	}
	return ""
}
