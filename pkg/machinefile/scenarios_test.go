package machinefile

import (
	"fmt"
	"strings"
	"testing"
)

func TestScenariosKeepTheirOrderAndAFaultNamesItsMachines(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, withImage+"machines: {web: , db: {count: 2}}\nscenarios: {z: [{fault: crash db}, {fault: clear}], a: {shell: x, eventually: 90}}")
	z, a := lab.Scenarios[0], lab.Scenarios[1]
	equal(t, fmt.Sprintln(z.Name, z.Steps[0].Hosts, z.Steps[1].Name, z.Steps[1].Hosts, a.Name, a.Steps[0].Eventually), "z [db1 db2] fault-2 [web db1 db2] a 1m30s\n")
}

func TestWhatHasNoMeaningInAScenarioOrAMatrixIsRefused(t *testing.T) {
	enterLab(t)
	for text, want := range map[string]string{
		"provision: {fault: crash web}":                  "a fault step belongs under verify or in a scenario",
		"scenarios: {a: {fault: crash wbe}}":             `scenarios.a.fault: no machine or group`,
		"scenarios: {a: {fault: clear, hosts: web}}":     `takes no "hosts"`,
		"scenarios: {a: {fault: burn web}}":              "expected clear or a kind of fault",
		"scenarios: {a: {shell: x, cache: true}}":        "runs those under scenarios every time",
		"scenarios: {a: }":                               "the scenario has no steps",
		"scenarios: {a b: {shell: x}}":                   "is not a valid name",
		"verify: {shell: x, eventually: 1s, retries: 1}": `give either "eventually" or "retries"`,
		"matrix: {A: []}":                                "the variable has no values",
		"matrix: {A: [x, x]}":                            "has a value twice",
		"matrix: {A: ['${env:B}']}":                      "cannot hold a reference",
		"matrix: {MCTL_INSTANCE: [x]}":                   "the matrix cannot set MCTL_INSTANCE",
		"matrix: {A: &a [1,2,3,4,5,6,7], B: *a, C: *a}":  "more than the limit of 256 legs",
	} {
		if _, err := load(t, oneMachine+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestAMatrixIsReadWithoutItsVariablesAndItsValuesAreNoSecrets(t *testing.T) {
	enterLab(t)
	write(t, "m.yaml", withImage+"matrix: {V: [1.10, '2'], W: x}\nmachines: {web: {vars: {v: '${env:V}'}}}")
	equal(t, ReadMatrix("m.yaml").Legs(func(string) string { return "" }), [][]string{{"V=1.10", "W=x"}, {"V=2", "W=x"}})
	for value, secrets := range map[string]int{"1.10": 0, "other": 2} {
		lab, err := Load("m.yaml", func(string) (string, bool) { return value, true }, Kinds)
		equal(t, err, nil)
		equal(t, len(lab.Secrets()), secrets)
	}
}
