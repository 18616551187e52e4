package lab

import (
	"context"
	"path/filepath"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/image"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

// history has one reader for the whole command, so that no file is hashed twice.
func (l *Lab) history() step.History {
	if l.inputs == nil {
		roots, memo := l.project().Roots(), ""
		roots.State = l.State.Path()
		if home, err := image.Home(l.Getenv); err == nil {
			memo = filepath.Join(home, "digests")
		}
		l.inputs = inputs.NewReader(roots, l.File.Sources(), memo)
	}
	return step.History{Project: l.project(), Reader: l.inputs, State: l.State}
}

// tellEdits says which steps have other inputs than when the machines passed them, and returns that.
func (l *Lab) tellEdits(ctx context.Context, names []string) []step.Edit {
	var records []state.Machine
	for _, m := range only(l.named(names), plan.Machine.Made) {
		records = append(records, m.Record)
	}
	edits := l.history().Edits(ctx, only(l.File.Steps, func(s machinefile.Step) bool { return s.Run == machinefile.RunOnce }), records)
	for _, e := range edits {
		l.Emit.Notice("since step %s ran, %s; `mctl provision --provision-with %s` runs it again", e.Step, e.Change, shellescape.Quote(e.Step))
	}
	return edits
}
