// Package faults is the step that sets a fault or clears some, as `mctl fault` does.
package faults

import (
	"context"
	"slices"

	"mctl/pkg/fault"
	"mctl/pkg/machinefile"
	"mctl/pkg/step"
)

// An Action is the arguments of `mctl fault`.
type Action struct {
	Line    string
	Request fault.Request
}

// Kind is the step with the key fault.
var Kind = step.NewKind(machinefile.Kind{Key: "fault", OnlyInTests: true, NotSerial: "a fault is set on all its machines at once"},
	"Sets or clears a fault: the arguments of `mctl fault`, such as \"partition db1 db2\" or \"clear\".",
	machinefile.Parsed("the arguments of `mctl fault`", func(line string) (Action, error) {
		request, err := fault.Parse(line)
		return Action{line, request}, err
	}))

// Identity returns what tells an unnamed step from other fault steps.
func (a Action) Identity(func(...string) string) []string { return []string{a.Line} }

// Targets returns those that the fault names.
func (a Action) Targets() []string {
	return slices.Concat(a.Request.Set.Machines, a.Request.Set.Others)
}

// Inputs are none, since the step is never cached or recorded.
func (Action) Inputs(context.Context, step.Project) (step.Inputs, error) { return step.Inputs{}, nil }

// Run sets or clears the fault.
func (a Action) Run(ctx context.Context, env *step.Env) error {
	done, err := env.Guests.ChangeFaults(ctx, a.Request)
	for _, line := range done {
		env.Show("", line+"\n")
	}
	return err
}
