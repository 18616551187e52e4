package lab

import (
	"context"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/checkpoint"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/state"
)

func (l *lab) reader() *checkpoint.Reader {
	if l.inputs == nil {
		l.inputs = checkpoint.NewReader(l.File, l.Environ)
	}
	return l.inputs
}

// recordInputs goes by the step as the file has it, so that an option for one run is no edit.
func (l *lab) recordInputs(ctx context.Context, name string) string {
	i := slices.IndexFunc(l.File.Steps, func(s machinefile.Step) bool { return s.Name == name })
	return l.reader().Record(ctx, l.State, l.File.Steps[i])
}

// tellEdits says which steps have other inputs than when the machines passed them, and returns that.
func (l *lab) tellEdits(ctx context.Context, names []string) []checkpoint.Edit {
	var records []state.Machine
	for _, m := range only(l.named(names), plan.Machine.Made) {
		records = append(records, m.Record)
	}
	steps := only(l.File.Steps, func(s machinefile.Step) bool { return s.Run == machinefile.RunOnce })
	edits := l.reader().Edits(ctx, l.State, steps, records)
	for _, e := range edits {
		l.Emit.Notice("since step %s ran, %s; `mctl provision --provision-with %s` runs it again", e.Step, e.Change, shellescape.Quote(e.Step))
	}
	return edits
}
