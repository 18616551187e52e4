package checkpoint

import (
	"context"
	"encoding/json"
	"slices"

	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// Record stores the inputs of a step that is about to run, and returns their digest for the records
// of the machines that pass it. That is empty if they cannot be read, which the step will report if it matters.
func (r *Reader) Record(ctx context.Context, dir state.Dir, step machinefile.Step) string {
	in, err := r.OfStep(ctx, step)
	if err != nil {
		return ""
	}
	digest := in.Digest()
	if len(in.Files) > 0 {
		list, _ := json.Marshal(in)
		_ = dir.SaveInputs(digest, list) // without the list, an edit is still told, though not by name
	}
	return digest
}

// An Edit says that a step's inputs have changed since machines passed it. Its JSON form is a contract.
type Edit struct {
	Step     string   `json:"step"`
	Machines []string `json:"machines"`
	Change   string   `json:"change"`
}

// Edits returns those of the steps that the machines have passed.
func (r *Reader) Edits(ctx context.Context, dir state.Dir, steps []machinefile.Step, machines []state.Machine) (edits []Edit) {
	keys := r.file.StepKeys()
	machines = slices.DeleteFunc(slices.Clone(machines), func(m state.Machine) bool { return len(m.Inputs) == 0 })
	for _, step := range steps {
		var digests []string
		passed := map[string][]string{} // machines, by what the step was given
		for _, m := range machines {
			key := keys.Of(step, m.Name)
			digest := m.Inputs[key]
			if digest == "" {
				continue
			}
			if passed[digest] == nil {
				digests = append(digests, digest)
			}
			passed[digest] = append(passed[digest], m.Name)
		}
		for _, digest := range digests {
			if change := r.editSince(ctx, dir, step, digest); change != "" {
				edits = append(edits, Edit{step.Name, passed[digest], change})
			}
		}
	}
	return edits
}

func (r *Reader) editSince(ctx context.Context, dir state.Dir, step machinefile.Step, digest string) string {
	var old Inputs
	list, _ := dir.Inputs(digest)
	listed := json.Unmarshal(list, &old) == nil
	r.remember(old)
	now, err := r.OfStep(ctx, step)
	switch {
	case err != nil || now.Digest() == digest:
		return ""
	case listed:
		return describe(now.editsSince(old))
	case len(now.Files) == 0:
		return "the step changed"
	}
	return "the step or its files changed"
}
