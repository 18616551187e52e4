package step_test

import (
	"os"
	"path/filepath"
	"testing"

	"mctl/pkg/step/steptest"
)

// on makes the latest step a parallel one on these machines.
func on(b *steptest.Bench, hosts ...string) {
	step := &b.File.Steps[len(b.File.Steps)-1]
	step.Hosts, step.Parallel = hosts, true
}

func TestParallelStepsWaitOnlyForThoseOnTheirOwnMachines(t *testing.T) {
	b := steptest.New(t, "a", "b")
	const await = `await() { until [ -e "$1" ]; do sleep 0.05; done; }; cd "$1"; `
	inline(b, "a1", await+"await b1; echo a1 >>order")
	on(b, "a")
	inline(b, "a2", await+"echo a2 >>order; touch a2")
	on(b, "a")
	inline(b, "b1", await+"touch b1; await a2; echo b1 >>order")
	on(b, "b")
	inline(b, "last", await+"echo last >>order").Hosts = []string{"a"}
	b.Passes()
	if order, _ := os.ReadFile(filepath.Join(b.File.Dir, "order")); string(order) != "a1\na2\nb1\nlast\n" {
		t.Errorf("the steps ended as %q", order)
	}
}

func TestAFailedParallelStepKeepsTheNextFromBeginning(t *testing.T) {
	b := steptest.New(t, "a", "b")
	inline(b, "a1", `until [ -e "$1/b1" ]; do sleep 0.05; done; exit 3`)
	on(b, "a")
	inline(b, "a2", "true")
	on(b, "a")
	inline(b, "b1", `touch "$1/b1"`)
	on(b, "b")
	b.Fails("3")
	if had := b.Had(); had != "a= b=b1" {
		t.Errorf("the machines have had %q", had)
	}
}
