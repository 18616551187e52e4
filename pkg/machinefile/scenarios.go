package machinefile

import (
	"fmt"
	"slices"
)

// A Scenario is a list of steps that begins from the provisioned lab.
type Scenario struct {
	Name  string
	Steps []Step
}

type scenarioSpec struct {
	name  string
	steps []stepSpec
}

func scenariosReader(kinds []StepKind) Reader[[]scenarioSpec] {
	steps := list(stepReader(kinds))
	return anyMap(`a map, with each scenario's name as a key ("name:")`, &steps.shape, func(s scope, n *node) (all []scenarioSpec) {
		for _, e := range n.entries {
			if err := checkName(e.key); err != nil {
				s.addError(e.at, err)
			}
			if e.value.kind == nullNode || (e.value.kind == listNode && len(e.value.items) == 0) {
				s.addf(e.at, "the scenario has no steps")
				continue
			}
			specs, _ := steps.read(s, e.value)
			all = append(all, scenarioSpec{e.key, specs})
		}
		return all
	})
}

// resolveScenarios returns the scenarios, and the specs of all their steps.
func (l *loader) resolveScenarios(specs []scenarioSpec, targets *matcher) (scenarios []Scenario, steps []stepSpec) {
	for _, s := range specs {
		scenarios, steps = append(scenarios, Scenario{s.name, l.resolveChecks(s.steps, "scenarios", targets)}), append(steps, s.steps...)
	}
	return scenarios, steps
}

// SelectScenarios returns those with the names, in the file's order, or without a name all.
func (l *Lab) SelectScenarios(names []string) ([]Scenario, error) {
	var known []string
	for _, s := range l.Scenarios {
		known = append(known, s.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no scenario %q%s", name, Suggest(name, known))
		}
	}
	return slices.DeleteFunc(slices.Clone(l.Scenarios), func(s Scenario) bool { return len(names) > 0 && !slices.Contains(names, s.Name) }), nil
}

// AllSteps returns the steps under provision, verify and scenarios.
func (l *Lab) AllSteps() []Step {
	steps := slices.Concat(l.Steps, l.Verify)
	for _, s := range l.Scenarios {
		steps = append(steps, s.Steps...)
	}
	return steps
}
