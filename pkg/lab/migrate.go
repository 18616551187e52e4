package lab

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/step/ansible"
	"mctl/pkg/step/file"
	"mctl/pkg/step/shell"
)

// This file brings the records of earlier releases up to date.

var firstReleaseKeyForm = regexp.MustCompile(`^(ansible|shell|file)#[0-9a-f]{12}(-\d+)?$`)

func isFirstReleaseKey(key string) bool {
	return strings.Contains(key, "#") && firstReleaseKeyForm.MatchString(key)
}

// firstReleaseKeys returns the keys that the first release stored for unnamed steps, by the steps'
// names. They leave out folders and arguments, and their text is in Unicode NFC.
func firstReleaseKeys(steps []machinefile.Step) map[string]string {
	keys, seen := map[string]string{}, map[string]int{}
	for _, s := range only(steps, func(s machinefile.Step) bool { return s.Fingerprint != "" }) {
		var content []string
		switch action := s.Action.(type) {
		case ansible.Action:
			for _, playbook := range action.Playbooks {
				content = append(content, filepath.Base(playbook))
			}
		case shell.Action:
			content = []string{norm.NFC.String(action.Inline), filepath.Base(action.Path)}
		case file.Action:
			content = []string{norm.NFC.String(action.To), filepath.Base(action.From)}
		default: // it had no other kind
			continue
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
		key := fmt.Sprintf("%s#%x", s.Kind.Key, sum[:6])
		if seen[key]++; seen[key] > 1 {
			key += fmt.Sprintf("-%d", seen[key])
		}
		keys[s.Name] = key
	}
	return keys
}

// upgradeStepKeys gives the unnamed steps that machines passed under the first release their
// present keys. That has to happen while the old keys still fit the file, so the first command
// that may write saves the result.
func (l *Lab) upgradeStepKeys() error {
	for name, m := range l.Machines {
		if l.Salvaged || !slices.ContainsFunc(m.Record.Provisioned, isFirstReleaseKey) {
			continue
		}
		if _, declared := l.File.Machine(name); !declared {
			continue
		}
		record := l.withPresentStepKeys(m.Record)
		if l.mode != Change && l.mode != Create {
			m.Record = record
			l.Machines[name] = m
		} else if err := l.State.SaveMachine(record); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) withPresentStepKeys(record state.Machine) state.Machine {
	oldKeys, renamed := firstReleaseKeys(l.File.Steps), map[string]string{}
	maps.Copy(renamed, record.RenamedSteps)
	for _, s := range l.File.Steps {
		old := oldKeys[s.Name]
		if old == "" || renamed[old] != "" {
			continue
		}
		// Steps that the old keys told apart only by their place may have changed places.
		first, _, repeated := strings.Cut(old, "-")
		if slices.Contains(record.Provisioned, old) {
			renamed[old] = s.Key(record.Name)
		} else if repeated && slices.Contains(record.Provisioned, first) && slices.Contains(s.Hosts, record.Name) {
			l.Emit.Warn("%s: an earlier mctl could not tell step %s from one like it further up, which counts as done; if that one is the new one, run it with --provision-with", record.Name, s.Name)
		}
	}
	record.RenamedSteps = renamed
	// An old key that fits no step now might later be taken for a new one.
	record.Provisioned = slices.DeleteFunc(record.RenameSteps(record.Provisioned), isFirstReleaseKey)
	return record
}
