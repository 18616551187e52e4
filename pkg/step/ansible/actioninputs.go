package ansible

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/inputs"
	"mctl/pkg/step"
)

// Identity returns what tells an unnamed step from other Ansible steps.
func (a Action) Identity(paths func(...string) string) []string {
	return []string{
		paths(a.Playbooks...), paths(a.ExtraVarsFile), paths(a.Inventories...), fmt.Sprint(a.ExtraVars),
		fmt.Sprintf("%q %q %q", a.Tags, a.SkipTags, a.RawArgs), a.StartAtTask, a.BecomeUser,
	}
}

// Inputs are the files that the step names, the folders in which Ansible looks for more, and the lab's variables.
func (a Action) Inputs(_ context.Context, p step.Project) (step.Inputs, error) {
	play := a.in(p)
	in := step.Inputs{
		Sources:    inputs.Sources{Settings: p.Vars(), Named: play.Files()},
		Definition: a.definition(p), Vars: a.ExtraVars, KeySettings: keySettings(p),
	}
	for _, playbook := range a.Playbooks {
		in.Searched = append(in.Searched, filepath.Dir(playbook))
		for _, folder := range []string{"roles", "tasks", "handlers", "templates", "files", "vars"} {
			in.Likely = append(in.Likely, filepath.Join(filepath.Dir(playbook), folder))
		}
	}
	in.Searched = append(in.Searched, play.SearchedFolders()...)
	return in, nil
}

// RunsOnHost returns the playbooks, and all that Ansible reads beside them.
func (a Action) RunsOnHost(p step.Project) step.HostFiles {
	play := a.in(p)
	files := step.HostFiles{Paths: append(play.Files(), play.SearchedFolders()...), Playbooks: a.Playbooks}
	if filepath.IsAbs(a.Command) {
		files.Paths = append(files.Paths, a.Command)
	}
	return files
}

func (a Action) definition(p step.Project) string {
	portable := *a.Ansible
	for _, paths := range []*[]string{&portable.Playbooks, &portable.Inventories, &portable.VarsFrom} {
		var labels []string
		for _, path := range *paths {
			labels = append(labels, p.Label(path))
		}
		*paths = labels
	}
	for _, path := range []*string{&portable.ExtraVarsFile, &portable.VaultPasswordFile, &portable.ConfigFile, &portable.Galaxy, &portable.Command} {
		*path = p.Label(*path)
	}
	portable.VaultIDs, portable.ExtraVars = slices.Clone(a.VaultIDs), nil
	for i, id := range a.VaultIDs {
		portable.VaultIDs[i].Source = p.Label(id.Source)
	}
	return inputs.JSON(portable)
}

// keySettings returns the groups, and Ansible's variables of the environment.
func keySettings(p step.Project) map[string]string {
	groups := slices.Clone(p.File.Groups)
	for i := range groups {
		groups[i].Vars = nil
	}
	settings := map[string]string{"the groups": inputs.Digest(inputs.JSON(groups))}
	for name, value := range parseEnviron(p.Environ) {
		if strings.HasPrefix(name, "ANSIBLE_") {
			paths := filepath.SplitList(value) // if that is what it holds
			for i, path := range paths {
				paths[i] = pathInVariable(p, name, path)
			}
			settings[name] = inputs.Digest(paths...)
		}
	}
	return settings
}

// pathInVariable returns what tells a path in one of Ansible's variables from others, and is the same in every checkout.
func pathInVariable(p step.Project, name, path string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(p.File.Dir, "/"), "/")
	switch {
	case name == "ANSIBLE_CONFIG" || name == "ANSIBLE_VAULT_PASSWORD_FILE": // these count by their content
		return p.Label(path)
	case strings.HasPrefix(path, "/"+top+"/"): // it may be elsewhere in the checkout
		path, _ = filepath.Rel(p.File.Dir, path)
	}
	return path
}
