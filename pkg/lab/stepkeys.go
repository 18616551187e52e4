package lab

import (
	"maps"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// upgradeStepKeys gives the unnamed steps that machines passed under the first release their
// present keys. That has to happen while the old keys still fit the file, so the first command
// that may write saves the result.
func (l *Lab) upgradeStepKeys(save bool) error {
	for name, m := range l.machines {
		if l.salvaged || !slices.ContainsFunc(m.record.Provisioned, machinefile.IsOldStepKey) {
			continue
		}
		if _, declared := l.file.Machine(name); !declared {
			continue
		}
		m.record = l.withPresentStepKeys(m.record)
		l.machines[name] = m
		if !save {
			continue
		}
		if err := l.dir.SaveMachine(m.record); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) withPresentStepKeys(record state.Machine) state.Machine {
	keys, renamed := l.file.StepKeys(), map[string]string{}
	maps.Copy(renamed, record.RenamedSteps)
	for _, step := range l.file.Steps {
		if step.OldKey == "" || renamed[step.OldKey] != "" {
			continue
		}
		// Steps that the old keys told apart only by their place may have changed places.
		first, _, repeated := strings.Cut(step.OldKey, "-")
		if slices.Contains(record.Provisioned, step.OldKey) {
			renamed[step.OldKey] = keys.Of(step, record.Name)
		} else if repeated && slices.Contains(record.Provisioned, first) && slices.Contains(step.Hosts, record.Name) {
			l.warn("%s: an earlier mctl could not tell step %s from one like it further up, which counts as done; if that one is the new one, run it with --provision-with", record.Name, step.Name)
		}
	}
	record.RenamedSteps = renamed
	// An old key that fits no step now might later be taken for a new one.
	record.Provisioned = slices.DeleteFunc(renameSteps(record.Provisioned, renamed), machinefile.IsOldStepKey)
	return record
}

func renameSteps(keys []string, renamed map[string]string) []string {
	keys = slices.Clone(keys)
	for i, key := range keys {
		if present := renamed[key]; present != "" {
			keys[i] = present
		}
	}
	return keys
}

// pendingSteps returns, for each machine, those of the steps that are due there. passed has
// the keys of the steps that a machine has passed.
func (l *Lab) pendingSteps(steps []machinefile.Step, passed map[string][]string, due func(step machinefile.Step, passed bool) bool) map[string][]string {
	has := map[string]map[string]bool{}
	for machine, keys := range passed {
		has[machine] = map[string]bool{}
		for _, key := range keys {
			has[machine][key] = true
		}
	}
	keys, pending := l.file.StepKeys(), map[string][]string{}
	for _, step := range steps {
		for _, machine := range step.Hosts {
			if own, asked := has[machine]; asked && due(step, len(own) > 0 && own[keys.Of(step, machine)]) {
				pending[machine] = append(pending[machine], step.Name)
			}
		}
	}
	return pending
}
