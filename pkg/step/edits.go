package step

import (
	"context"
	"encoding/json"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// A History keeps what the steps were given, so that a later edit can be told.
type History struct {
	Project
	Reader *inputs.Reader
	State  state.Dir
}

// Record stores the inputs of a step that is about to run, and returns their digest for the records
// of the machines that pass it. That is empty if they cannot be read, which the step will report if it matters.
func (h History) Record(ctx context.Context, s machinefile.Step) string {
	sources, _, err := h.sources(ctx, s)
	if err != nil {
		return ""
	}
	set, err := h.Reader.Read(ctx, sources)
	if err != nil {
		return ""
	}
	digest := set.Digest()
	if len(set.Files) > 0 || set.AsSent {
		_ = h.State.SaveInputs(digest, []byte(inputs.JSON(set))) // without the list, an edit is still told, though not by name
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
func (h History) Edits(ctx context.Context, steps []machinefile.Step, machines []state.Machine) (edits []Edit) {
	for _, s := range steps {
		var digests []string
		passed := map[string][]string{} // machines, by what the step was given
		for _, m := range machines {
			digest := m.Inputs[s.Key(m.Name)]
			if digest == "" {
				continue
			}
			if passed[digest] == nil {
				digests = append(digests, digest)
			}
			passed[digest] = append(passed[digest], m.Name)
		}
		for _, digest := range digests {
			if change := h.editSince(ctx, s, digest); change != "" {
				edits = append(edits, Edit{s.Name, passed[digest], change})
			}
		}
	}
	return edits
}

func (h History) editSince(ctx context.Context, s machinefile.Step, digest string) string {
	var old inputs.Set
	list, _ := h.State.Inputs(digest)
	listed := json.Unmarshal(list, &old) == nil
	sources, _, err := h.sources(ctx, s)
	if err != nil {
		return ""
	}
	switch now, err := h.Reader.ReadAgain(ctx, sources, old); {
	case err != nil || now.Digest() == digest:
		return ""
	case listed:
		return now.EditsSince(old).String()
	case len(now.Files) == 0:
		return "the step changed"
	}
	return "the step or its files changed"
}
