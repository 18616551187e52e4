package provision

import (
	"fmt"
	"slices"

	"mctl/pkg/machinefile"
)

// A Choice says which steps are to run, and how.
type Choice struct {
	// Again runs the steps on machines on which they have passed, too.
	Again bool
	// With names the only steps to run, also those with `run: never`.
	With []string
	// AnsibleArgs go to every Ansible step, after its own.
	AnsibleArgs []string
	// Accelerate, if set, takes the place of every Ansible step's own.
	Accelerate machinefile.Accelerator
	// Restored names the steps that a checkpoint has just brought.
	Restored []string
}

// Steps returns the lab's steps that the choice lets run.
func (c Choice) Steps(lab *machinefile.Lab) ([]machinefile.Step, error) {
	var names []string
	var steps []machinefile.Step
	for _, step := range c.Accelerated(lab.Steps) {
		names = append(names, step.Name)
		if slices.Contains(c.With, step.Name) || (len(c.With) == 0 && step.Run != machinefile.RunNever) {
			steps = append(steps, step)
		}
	}
	for _, name := range c.With {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no step %q%s", name, machinefile.Suggest(name, names))
		}
	}
	return steps, nil
}

// Accelerated returns the steps with the choice's accelerator in place of their own.
func (c Choice) Accelerated(steps []machinefile.Step) []machinefile.Step {
	steps = slices.Clone(steps)
	for i, step := range steps {
		if step.Ansible != nil && c.Accelerate != "" {
			steps[i].Ansible = new(*step.Ansible)
			steps[i].Ansible.Accelerate = c.Accelerate
		}
	}
	return steps
}

// Due reports whether a chosen step is to run on a machine that has or has not passed it.
func (c Choice) Due(step machinefile.Step, passed bool) bool {
	if slices.Contains(c.Restored, step.Name) {
		return false
	}
	return c.Again || len(c.With) > 0 || step.Run == machinefile.RunAlways || !passed
}

// ChangesNothing reports whether the run only looks, as with --check.
func (c Choice) ChangesNothing() bool { return reachOf(c.AnsibleArgs) == none }
