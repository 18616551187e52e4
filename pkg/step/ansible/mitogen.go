package ansible

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/yaml11"
)

//go:embed mitogen_find.py
var mitogenFinder string

//go:embed mitogen_versions.py
var mitogenVersions string

//go:embed mctl_mitogen.py
var mitogenFix string

// CheckMitogen says why the step's Ansible cannot use Mitogen, if it cannot.
func (r Run) CheckMitogen(ctx context.Context) error {
	_, err := r.findMitogen(ctx, r.userConfig(), "try")
	return err
}

// useMitogen turns the strategy that the user has chosen into Mitogen's form of it.
func (r Run) useMitogen(ctx context.Context, work *workspace, env variables) error {
	user := r.userConfig()
	plugins, err := r.findMitogen(ctx, user, "find")
	if err != nil {
		return err
	}
	chosen, _ := user.get("ANSIBLE_STRATEGY", "defaults.strategy")
	strategy := strings.TrimPrefix(strings.TrimPrefix(cmp.Or(chosen, "linear"), "ansible.builtin."), "mitogen_")
	if !slices.Contains([]string{"linear", "free", "host_pinned"}, strategy) {
		r.warn("running without Mitogen, which has no form of the strategy %s", chosen)
		return nil
	}
	// With Mitogen, the default timeout of 10 s includes starting Python, which takes longer on a busy
	// guest. Mitogen then reports that there is no Python.
	if _, set := user.get("ANSIBLE_TIMEOUT", "defaults.timeout"); !set {
		env["ANSIBLE_TIMEOUT"] = "120"
	}
	env["ANSIBLE_STRATEGY"] = "mitogen_" + strategy
	env["ANSIBLE_STRATEGY_PLUGINS"] = plugins + ":" + strategyPath(user)
	env["MCTL_MITOGEN_ROOT"], env["MCTL_MITOGEN_SOCKETS"] = mitogenRoot(plugins), work.dir
	if err := addPlugin(work.callbacks(), "mctl_mitogen", mitogenFix); err != nil {
		return err
	}
	// Mitogen looks for a guest's Python by trying ten names, with a login for each, which
	// takes longer than it saves. Debian 12's does so whatever interpreter_python says.
	python, _ := user.get("ANSIBLE_PYTHON_INTERPRETER", "defaults.interpreter_python")
	return work.addDefaults(yaml11.Mapping{{Key: "ansible_python_interpreter", Value: cmp.Or(python, "/usr/bin/python3")}})
}

func (r Run) findMitogen(ctx context.Context, user config, mode string) (string, error) {
	const missing, incompatible = 3, 4 // mitogen_find.py's
	python, err := r.python(ctx)
	if err != nil {
		return "", err
	}
	var folders []string
	for _, folder := range filepath.SplitList(strategyPath(user)) {
		folders = append(folders, user.resolve(folder, r.Dir))
	}
	find := func(mode string) (string, error) {
		return r.runPython(ctx, python, mitogenFinder, append([]string{mode}, folders...)...)
	}
	answer, err := find(mode)
	exit, _ := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return answer, nil
	case exit != nil && exit.ExitCode() == missing:
		return "", fmt.Errorf("Mitogen is not installed for %s: run `sudo apt install ansible-mitogen` if that is Debian's or Ubuntu's Ansible, "+
			"or else `%s -m pip install mitogen`; or leave out `accelerate`", r.Command, strings.Join(python, " "))
	case exit != nil && exit.ExitCode() == incompatible:
		pair := "Mitogen and ansible-core"
		if plugins, err := find("find"); err == nil {
			if versions, err := r.runPython(ctx, python, mitogenVersions, mitogenRoot(plugins)); err == nil {
				pair = versions
			}
		}
		return "", fmt.Errorf("%s (%s) do not work together: %s\n  Install a Mitogen that supports this Ansible, "+
			"or run without it: pass `--accelerate none`, or leave out `accelerate`.", pair, r.Command, answer)
	}
	return "", fmt.Errorf("looking for Mitogen with %s: %w", python[0], err)
}

// mitogenRoot returns the folder from which Python imports the Mitogen that has these strategy plugins.
func mitogenRoot(plugins string) string { return filepath.Join(plugins, "../../..") }

// runPython runs a script with the command that python returned, and returns its output.
func (r Run) runPython(ctx context.Context, python []string, script string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, python[0], slices.Concat(python[1:], []string{"-c", script}, args)...)
	cmd.Dir = "/" // -c would import from the lab's folder
	cmd.Env = r.Environ
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

// python returns the command that runs Ansible's Python.
func (r Run) python(ctx context.Context) ([]string, error) {
	if python := interpreter(r.Command); python != nil {
		return python, nil
	}
	// It is a wrapper, so Ansible has to be asked, which takes longer.
	cmd := exec.CommandContext(ctx, r.Command, "--version")
	cmd.Dir = r.Dir
	cmd.Env = append(slices.Clone(r.Environ), "LC_ALL=C.UTF-8")
	out, _ := cmd.Output()
	if match := regexp.MustCompile(`(?m)^\s*python version = .* \((/.*)\)$`).FindSubmatch(out); match != nil {
		return []string{string(match[1])}, nil
	}
	return nil, fmt.Errorf("`%s --version` does not name its Python, so Mitogen cannot be found: leave out `accelerate`", r.Command)
}
