package machinefile

import (
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/model"
)

func TestAnOverrideChangesOneMachineAndDoesNotCountUp(t *testing.T) {
	dir := enterLab(t)
	lab := mustLoad(t, `
networks: {lan: }
machines:
  node:
    count: 3
    vars: {a: 1, b: 2}
    networks: [{name: lan, ip: 10.0.0.11}]
    overrides:
      node1: {image: a.img}
      node2: {image: a.img, memory: 2G, primary: true, vars: {b: "${machine:name}"}, networks: [{name: lan, ip: 10.0.0.50}]}
      node3: {image: b.img}`)
	first, second, third := lab.Machines[0], lab.Machines[1], lab.Machines[2]
	equal(t, []model.Size{first.Memory, second.Memory, third.Memory}, []model.Size{model.GiB, 2 * model.GiB, model.GiB})
	equal(t, []bool{first.Primary, second.Primary}, []bool{false, true})
	equal(t, second.Vars, model.Vars{"a": int64(1), "b": "node2"})
	equal(t, second.NICs[0].IP.String()+" "+third.NICs[0].IP.String(), "10.0.0.50 10.0.0.13")
	equal(t, third.Image, filepath.Join(dir, "b.img"))
}

func TestAnOverrideMayOutlastACountThatIsSetElsewhere(t *testing.T) {
	enterLab(t)
	equal(t, len(mustLoad(t, withImage+`machines: {n: {count: "${env:N}", overrides: {n3: {cpus: 2}}}}`).Machines), 2)
	write(t, "m.local.yaml", "machines: {n: {count: 1}}")
	equal(t, len(mustLoad(t, withImage+"machines: {n: {count: 3, overrides: {n3: {cpus: 2}}}}").Machines), 1)
}

// refuses loads each file, which must have one problem, with that text in it.
func refuses(t *testing.T, files map[string]string) {
	t.Helper()
	enterLab(t)
	for text, want := range files {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestBadOverridesAreRefused(t *testing.T) {
	counted := func(overrides string) string {
		return withImage + "machines: {n: {count: 2, overrides: " + overrides + "}}"
	}
	refuses(t, map[string]string{
		counted("{n3: {cpus: 2}}"):             `"n3" is not among the machines of this count, which are n1 to n2`,
		counted("{n1: {count: 2}}"):            `machines.n.overrides.n1.count: "count" is for all the machines`,
		counted("{n1: {memroy: 2G}}"):          `did you mean "memory"`,
		counted("{n1: 2G}"):                    "expected a map",
		counted("[n1]"):                        "expected a map",
		counted("{n1: {overrides: {n1: {}}}}"): "belongs directly under a machine",

		withImage + "machines: {n: {overrides: {n1: {}}}}":                         `there is no "count"`,
		"defaults: {image: a.img, overrides: {n1: {}}}\nmachines: {n: {count: 1}}": "belongs directly under a machine",
		"machines: {n: {count: 2, overrides: {n1: {image: a.img}}}}":               `"image" is missing`,
	})
}
