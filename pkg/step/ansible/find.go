package ansible

import (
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
