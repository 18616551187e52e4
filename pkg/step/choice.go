package step

import (
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// A Choice says which steps are to run, and how.
type Choice struct {
	// Again runs the steps on machines on which they have passed, too.
	Again bool
	// With names the only steps to run, also those with `run: never`.
	With []string
	Options
}

// Options are what the command line says to the steps that are Tunable.
type Options struct {
	// AnsibleArgs go to every Ansible step, after its own.
	AnsibleArgs []string
	// Accelerate, if set, takes the place of every Ansible step's own.
	Accelerate machinefile.Accelerator
	// NoChange makes a step fail if one of its tasks reports a change.
	NoChange bool
}

// Steps returns the lab's steps that the choice lets run.
func (c Choice) Steps(lab *machinefile.Lab) ([]machinefile.Step, error) {
	var names []string
	var steps []machinefile.Step
	for _, s := range lab.Steps {
		names = append(names, s.Name)
		if slices.Contains(c.With, s.Name) || (len(c.With) == 0 && s.Run != machinefile.RunNever) {
			steps = append(steps, s)
		}
	}
	for _, name := range c.With {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no step %q%s", name, machinefile.Suggest(name, names))
		}
	}
	return steps, nil
}

// Due reports whether a chosen step is to run on a machine that has or has not passed it.
func (c Choice) Due(s machinefile.Step, passed bool) bool {
	return c.Again || len(c.With) > 0 || s.Run == machinefile.RunAlways || !passed
}

// IsTunable reports whether a step takes the options of a run.
func IsTunable(s machinefile.Step) bool {
	_, ok := s.Action.(Tunable)
	return ok
}

// Apply returns the steps as they run with these options.
func (o Options) Apply(steps []machinefile.Step) []machinefile.Step {
	steps = slices.Clone(steps)
	for i, s := range steps {
		steps[i] = o.apply(s)
	}
	return steps
}

func (o Options) apply(s machinefile.Step) machinefile.Step {
	if tunable, ok := s.Action.(Tunable); ok {
		s.Action = tunable.With(o)
	}
	return s
}

// ChangesNothing reports whether the run only looks, as with --check.
func (o Options) ChangesNothing() bool { return o.reach() == none }

// A reach is how much of a step the user's Ansible arguments let run.
type reach int

const (
	whole reach = iota
	part        // passing does not make a machine provisioned
	none        // nothing is changed at all
)

// reach knows the options that hold a run back. Ansible takes any unambiguous
// start of a long option, and short ones run together.
func (o Options) reach() reach {
	result := whole
	for _, arg := range o.AnsibleArgs {
		name, _, _ := strings.Cut(arg, "=")
		is := func(short string, long ...string) bool {
			if strings.HasPrefix(name, "--") {
				return len(name) > 3 && slices.ContainsFunc(long, func(option string) bool { return strings.HasPrefix(option, name) })
			}
			// These take no value, so the letter after them is an option too.
			rest, isOption := strings.CutPrefix(arg, "-")
			rest = strings.TrimLeft(rest, "vbkKDJ")
			return isOption && rest != "" && strings.Contains(short, rest[:1])
		}
		switch {
		case is("Ch", "--check", "--syntax-check", "--list-hosts", "--list-tasks", "--list-tags", "--help", "--version") && !is("", "--limit", "--verbose"):
			return none
		case is("tl", "--tags", "--skip-tags", "--limit", "--start-at-task", "--step"):
			result = part
		}
	}
	return result
}
