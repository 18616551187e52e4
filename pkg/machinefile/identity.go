package machinefile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// This file makes the keys under which the state records that a step or a hook has run.
// They are stored, so their forms must not change.

// Key returns the hook's key in the state: its name if the file gives one, or else its
// fingerprint. A generated name cannot be the key, because it changes when hooks are added or
// removed.
func (h Hook) Key() string { return cmp.Or(h.Fingerprint, h.Name) }

// StepKeys gives the key of each step in each machine's state.
type StepKeys struct {
	// repeats counts from 2, for an unnamed step that a machine also gets earlier in the list.
	repeats map[stepOnMachine]int
}

type stepOnMachine struct{ step, machine string }

// StepKeys returns the keys of the lab's steps.
func (l *Lab) StepKeys() StepKeys {
	alike := map[string][]Step{}
	for _, s := range l.Steps {
		if s.Fingerprint != "" {
			alike[s.Fingerprint] = append(alike[s.Fingerprint], s)
		}
	}
	keys := StepKeys{map[stepOnMachine]int{}}
	for _, steps := range alike {
		if len(steps) == 1 {
			continue
		}
		// By machine, so that adding the same step for other hosts renumbers nothing.
		seen := map[string]int{}
		for _, s := range steps {
			for _, machine := range s.Hosts {
				seen[machine]++
				if seen[machine] > 1 {
					keys.repeats[stepOnMachine{s.Name, machine}] = seen[machine]
				}
			}
		}
	}
	return keys
}

// Of returns the step's name if the file gives one, or else its fingerprint.
func (k StepKeys) Of(s Step, machine string) string {
	if n := k.repeats[stepOnMachine{s.Name, machine}]; n > 0 {
		return fmt.Sprintf("%s-%d", s.Fingerprint, n)
	}
	return cmp.Or(s.Fingerprint, s.Name)
}

func digest(content ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	return fmt.Sprintf("%x", sum[:6])
}

func hookFingerprint(h Hook) string { return string(h.Event) + "#" + digest(h.Command) }

// stepFingerprint hashes everything that distinguishes an unnamed step. It stays the same when
// the lab's folder moves.
func (l *loader) stepFingerprint(s stepSpec) string {
	paths := func(all ...string) string { return fmt.Sprintf("%q", l.portablePaths(all)) }
	content := []string{fmt.Sprint(s.Run == RunNever)}
	switch {
	case s.Ansible != nil:
		a := s.Ansible
		content = append(content, paths(a.Playbooks...), paths(a.ExtraVarsFile), paths(a.Inventories...), fmt.Sprint(a.ExtraVars),
			fmt.Sprintf("%q %q %q", a.Tags, a.SkipTags, a.RawArgs), a.StartAtTask, a.BecomeUser)
	case s.Shell != nil:
		shell := s.Shell
		content = append(content, shell.Inline, paths(shell.Path), fmt.Sprintf("%q %q", shell.Args, shell.Env), fmt.Sprint(shell.Privileged, shell.Reboot))
	case s.File != nil:
		content = append(content, paths(s.File.From), s.File.To)
	case s.Local != nil:
		content = append(content, s.Local.Command)
	}
	for i := range content {
		content[i] = strings.ReplaceAll(content[i], filepath.Dir(l.file)+"/", "./") // as ${env:PWD} puts it there
	}
	return s.kind + "@" + digest(content...)
}

// portablePaths makes relative those paths that move with the lab's folder.
func (l *loader) portablePaths(paths []string) []string {
	portable := make([]string, len(paths))
	for i, path := range paths {
		portable[i] = path
		if relative, err := filepath.Rel(filepath.Dir(l.file), path); err == nil && (l.relative[path] || filepath.IsLocal(relative)) {
			portable[i] = relative
		}
	}
	return portable
}

// oldFingerprint is the key that the first release stored for an unnamed step. It leaves out
// folders and arguments, and its text is in Unicode NFC.
func oldFingerprint(s stepSpec) string {
	var content []string
	switch {
	case s.Ansible != nil:
		for _, playbook := range s.Ansible.Playbooks {
			content = append(content, filepath.Base(playbook))
		}
	case s.Shell != nil:
		content = []string{norm.NFC.String(s.Shell.Inline), filepath.Base(s.Shell.Path)}
	case s.File != nil:
		content = []string{norm.NFC.String(s.File.To), filepath.Base(s.File.From)}
	}
	return s.kind + "#" + digest(content...)
}

var oldKeyForm = regexp.MustCompile(`^(ansible|shell|file)#[0-9a-f]{12}(-\d+)?$`)

// IsOldStepKey reports whether a stored key has the form of a Step's OldKey.
func IsOldStepKey(key string) bool { return strings.Contains(key, "#") && oldKeyForm.MatchString(key) }
