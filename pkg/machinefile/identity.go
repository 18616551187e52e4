package machinefile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
)

// This file makes the keys under which the state records that a step or a hook has run.
// They are stored, so their forms must not change.

// Key returns the hook's key in the state: its name if the file gives one, or else its
// fingerprint. A generated name cannot be the key, because it changes when hooks are added or
// removed.
func (h Hook) Key() string { return cmp.Or(h.Fingerprint, h.Name) }

// Key returns the step's key in a machine's state: its name if the file gives one, or else its fingerprint.
func (s Step) Key(machine string) string {
	if n := s.repeats[machine]; n > 0 {
		return fmt.Sprintf("%s-%d", s.Fingerprint, n)
	}
	return cmp.Or(s.Fingerprint, s.Name)
}

// countRepeats counts by machine, so that adding the same step for other hosts renumbers nothing.
func countRepeats(steps []Step) {
	alike := map[string][]*Step{}
	for i, s := range steps {
		if s.Fingerprint != "" {
			alike[s.Fingerprint] = append(alike[s.Fingerprint], &steps[i])
		}
	}
	for _, steps := range alike {
		if len(steps) == 1 {
			continue
		}
		seen := map[string]int{}
		for _, s := range steps {
			s.repeats = map[string]int{}
			for _, machine := range s.Hosts {
				if seen[machine]++; seen[machine] > 1 {
					s.repeats[machine] = seen[machine]
				}
			}
		}
	}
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
	content := append([]string{fmt.Sprint(s.Run == RunNever)}, s.Action.Identity(paths)...)
	for i := range content {
		content[i] = strings.ReplaceAll(content[i], filepath.Dir(l.file)+"/", "./") // as ${env:PWD} puts it there
	}
	return s.Kind.Key + "@" + digest(content...)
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
