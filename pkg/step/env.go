package step

import (
	"io"
	"regexp"
	"slices"

	"mctl/pkg/event"
	"mctl/pkg/inputs"
	"mctl/pkg/state"
)

// An Env is what an action runs in.
type Env struct {
	*Runner
	// Machines are those that the action has yet to pass on.
	Machines []string

	job Job
}

// Name returns the step's.
func (e *Env) Name() string { return e.job.Step.Name }

// Recording returns where the action is to note what it reads and writes on the host, or nil if nobody asks.
func (e *Env) Recording() *inputs.Recording { return e.job.Recording }

var colors = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Show puts what a step has printed on the screen and into the run's log. machine is empty for
// what comes from the host.
func (e *Env) Show(machine, text string) {
	e.Emit(event.Event{Kind: event.Output, Name: e.Name(), Machine: machine, Message: text})
	if machine != "" {
		text = machine + ": " + text
	}
	// A full disk must not take the output off the screen, or stop the step.
	_, _ = e.log.WriteString(colors.ReplaceAllString(text, ""))
}

// Output returns a writer for what a step's program prints on the host.
func (e *Env) Output() io.Writer { return hostOutput{e} }

type hostOutput struct{ env *Env }

func (o hostOutput) Write(p []byte) (int, error) {
	o.env.Show("", string(p))
	return len(p), nil
}

// What is recorded of a step.
const passed, notPassed = true, false

func (e *Env) record(machines []string, done bool) error {
	if !e.job.Recorded {
		return nil
	}
	for _, name := range machines {
		key := e.job.Step.Key(name)
		if err := e.State.UpdateMachine(name, func(m *state.Machine) {
			m.Provisioned = slices.DeleteFunc(m.Provisioned, func(s string) bool { return s == key })
			delete(m.Inputs, key)
			if done {
				m.Pass(key, e.job.Inputs)
			}
		}); err != nil {
			return err
		}
	}
	return nil
}
