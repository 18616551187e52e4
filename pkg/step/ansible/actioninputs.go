package ansible

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/step"
)

// Identity returns what tells an unnamed step from other Ansible steps.
func (a Action) Identity(paths func(...string) string) []string {
	return []string{
		paths(a.Playbooks...), paths(a.ExtraVarsFile), paths(a.Inventories...), fmt.Sprint(a.ExtraVars),
		fmt.Sprintf("%q %q %q", a.Tags, a.SkipTags, a.RawArgs), a.StartAtTask, a.BecomeUser,
	}
}

// Inputs are the step's settings, the lab's variables, and the files that are not read by ansible-playbook
// itself. All else is recorded while it runs.
func (a Action) Inputs(_ context.Context, p step.Project) (step.Inputs, error) {
	play := a.in(p)
	ports, _ := p.Ports()
	in := step.Inputs{
		Sources: p.Vars(), Definition: a.definition(p), Vars: a.ExtraVars, KeySettings: keySettings(p),
		Recorded: &inputs.Context{Environ: p.Environ, Settings: map[string]string{step.ForwardedPorts: ports}},
	}
	in.Named = slices.Concat(a.Playbooks, play.requirements())
	in.KeySettings["Ansible's program"], in.Recorded.Program = installation(p, a.Command)
	// CI makes these anew for each job, so they count by their content alone.
	for i, path := range play.passwordFiles() {
		in.KeySettings[fmt.Sprint("vault password ", i+1)] = inputs.Digest(inputs.VersionOf(realPath(path)).Content)
	}
	// mctl looks for these, and shows Ansible those that exist.
	for _, folder := range append([]string{p.File.Dir}, a.VarsFrom...) {
		for _, name := range []string{"group_vars", "host_vars"} {
			if info, err := os.Stat(filepath.Join(folder, name)); err == nil && info.IsDir() {
				in.KeySettings[p.Label(filepath.Join(folder, name))] = inputs.Digest(p.Label(realPath(filepath.Join(folder, name))))
			}
		}
	}
	return in, nil
}

// realPath is empty if there is nothing at the path.
func realPath(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	return target
}

const passwordVariable = "ANSIBLE_VAULT_PASSWORD_FILE"

// passwordFiles returns those that the step or the environment names.
func (r Run) passwordFiles() []string {
	paths, user := []string{r.VaultPasswordFile}, r.userConfig()
	for _, id := range r.VaultIDs {
		paths = append(paths, id.Source)
	}
	if path := user.env[passwordVariable]; path != "" {
		paths = append(paths, user.resolve(path, r.Dir))
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) })
}

// installation returns a digest of the step's ansible-playbook, and the folder in which that is
// installed. The digest is the same wherever the folder is.
func installation(p step.Project, command string) (digest, folder string) {
	path, _ := Locate(command) // the step's check reports one that is missing
	path = realPath(path)
	script, _ := os.ReadFile(path)
	if folder = filepath.Dir(filepath.Dir(path)); filepath.Base(filepath.Dir(path)) != "bin" || inputs.IsWithin(p.File.Dir, folder) || folder == p.Roots().Home || interpreter(path) == nil {
		return inputs.Digest(p.Label(path), string(script)), ""
	}
	return inputs.Digest(strings.ReplaceAll(string(script), folder, "")), folder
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
	if !p.ForRecord { // what only changes the display is no reason to build
		portable.Verbose, portable.RawArgs = 0, slices.DeleteFunc(append([]string{}, a.RawArgs...), displayOption.MatchString)
		portable.VaultPasswordFile = ""
		for i := range portable.VaultIDs {
			portable.VaultIDs[i].Source = ""
		}
		if portable.Accelerate != machinefile.Mitogen {
			portable.Accelerate = ""
		}
	}
	return inputs.JSON(portable)
}

var (
	displayOption = regexp.MustCompile(`^(-[vD]+|--verbose|--diff)$`)
	// onlyDisplays matches the variables of the environment that decide only on what Ansible prints or logs.
	onlyDisplays = regexp.MustCompile(`^(NO_COLOR|EDITOR|PAGER|ANSIBLE_(FORCE_COLOR|NOCOLOR|COLOR_\w+|NOCOWS|COW_\w+|STDOUT_CALLBACK|` +
		`CALLBACK_(RESULT_\w+|FORMAT_PRETTY)|VERBOSITY|VERBOSE_TO_STDERR|DEBUG|DISPLAY_\w+|SHOW_\w+|DIFF_\w+|LOG_\w+|\w+_WARNINGS?))$`)
)

// keySettings returns the groups, and the variables of the environment that Ansible reads as it starts.
func keySettings(p step.Project) map[string]string {
	settings := map[string]string{"the groups": p.Groups()}
	for name, value := range parseEnviron(p.Environ) {
		if (strings.HasPrefix(name, "ANSIBLE_") && !onlyDisplays.MatchString(name) && name != passwordVariable) || name == "PYTHONPATH" {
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
	case name == "ANSIBLE_CONFIG": // which counts by its content
		return p.Label(path)
	case strings.HasPrefix(path, "/"+top+"/"): // it may be elsewhere in the checkout
		path, _ = filepath.Rel(p.File.Dir, path)
	}
	return path
}
