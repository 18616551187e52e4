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

func (h History) stated(ctx context.Context, s machinefile.Step) (Inputs, error) {
	h.ForRecord = true
	return h.Project.stated(ctx, s)
}

// Record stores the inputs of a step that is about to run, and returns their digest for the records
// of the machines that pass it. That is empty if they cannot be read, which the step will report if it matters.
func (h History) Record(ctx context.Context, s machinefile.Step) string {
	in, err := h.stated(ctx, s)
	if err != nil {
		return ""
	}
	set, err := h.Reader.Read(ctx, in.Sources)
	if err != nil {
		return ""
	}
	return h.save(set, len(in.Sent) > 0)
}

func (h History) save(set inputs.Set, evenEmpty bool) string {
	digest := set.Digest()
	if len(set.Files) > 0 || evenEmpty {
		_ = h.State.SaveInputs(digest, []byte(inputs.JSON(set))) // without the list, an edit is still told, though not by name
	}
	return digest
}

func (h History) load(digest string) (set inputs.Set, listed bool) {
	list, _ := h.State.Inputs(digest)
	listed = json.Unmarshal(list, &set) == nil
	return set, listed
}

// AddTrace adds what a step has really read to the inputs that Record has stored, and returns their new digest.
func (h History) AddTrace(digest string, trace *inputs.Trace) string {
	set, listed := h.load(digest)
	if !listed || trace == nil {
		return digest
	}
	set.Trace = trace.WithoutProgram()
	return h.save(set, true)
}

// Resolve reads the files of a step's recording. earlier are the outputs of the steps before it.
func (h History) Resolve(ctx context.Context, s machinefile.Step, rec *inputs.Recording, earlier inputs.Outputs) inputs.Result {
	if rec.Began.IsZero() {
		return inputs.Result{}
	}
	in, err := actionOf(s).Inputs(ctx, h.Project)
	if err != nil {
		return inputs.Result{Obstacle: err.Error()}
	}
	return h.Reader.Resolve(ctx, rec, *in.Recorded, earlier)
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
	old, listed := h.load(digest)
	in, err := h.stated(ctx, s)
	if err != nil {
		return ""
	}
	h.Reader.Learn(old)
	now, err := h.Reader.Read(ctx, in.Sources)
	switch {
	case err != nil || now.Digest() == digest:
		return ""
	case !listed && len(now.Files) == 0:
		return "the step changed"
	case !listed:
		return "the step or its files changed"
	case old.Format < inputs.Format:
		now = h.Reader.AsGuessed(ctx, now, old)
	}
	edits := now.EditsSince(old)
	if old.Trace != nil && in.Recorded != nil {
		edits = edits.And(h.Reader.Check(ctx, old.Trace, *in.Recorded, nil))
	}
	return edits.String()
}
