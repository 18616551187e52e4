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
func (w *Workspace) upgradeStepKeys() error {
	for name, m := range w.Machines {
		if w.Salvaged || !slices.ContainsFunc(m.Record.Provisioned, machinefile.IsOldStepKey) {
			continue
		}
		if _, declared := w.File.Machine(name); !declared {
			continue
		}
		m.Record = w.withPresentStepKeys(m.Record)
		w.Machines[name] = m
		if w.mode != Change && w.mode != Create {
			continue
		}
		if err := w.State.SaveMachine(m.Record); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) withPresentStepKeys(record state.Machine) state.Machine {
	keys, renamed := w.File.StepKeys(), map[string]string{}
	maps.Copy(renamed, record.RenamedSteps)
	for _, step := range w.File.Steps {
		if step.OldKey == "" || renamed[step.OldKey] != "" {
			continue
		}
		// Steps that the old keys told apart only by their place may have changed places.
		first, _, repeated := strings.Cut(step.OldKey, "-")
		if slices.Contains(record.Provisioned, step.OldKey) {
			renamed[step.OldKey] = keys.Of(step, record.Name)
		} else if repeated && slices.Contains(record.Provisioned, first) && slices.Contains(step.Hosts, record.Name) {
			w.Emit.Warn("%s: an earlier mctl could not tell step %s from one like it further up, which counts as done; if that one is the new one, run it with --provision-with", record.Name, step.Name)
		}
	}
	record.RenamedSteps = renamed
	// An old key that fits no step now might later be taken for a new one.
	record.Provisioned = slices.DeleteFunc(record.RenameSteps(record.Provisioned), machinefile.IsOldStepKey)
	return record
}
