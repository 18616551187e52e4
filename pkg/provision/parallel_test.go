package provision

import (
	"os"
	"path/filepath"
	"testing"
)

// on makes the latest step a parallel one on these machines.
func (b *bench) on(hosts ...string) {
	step := &b.Lab.Steps[len(b.Lab.Steps)-1]
	step.Hosts, step.Parallel = hosts, true
}

func TestParallelStepsWaitOnlyForThoseOnTheirOwnMachines(t *testing.T) {
	b := newBench(t, "a", "b")
	const await = `await() { until [ -e "$1" ]; do sleep 0.05; done; }; cd "$1"; `
	b.inline("a1", await+"await b1; echo a1 >>order")
	b.on("a")
	b.inline("a2", await+"echo a2 >>order; touch a2")
	b.on("a")
	b.inline("b1", await+"touch b1; await a2; echo b1 >>order")
	b.on("b")
	b.inline("last", await+"echo last >>order").Hosts = []string{"a"}
	var passed []string
	b.Checkpoint = func(step string) func() error {
		return func() error { passed = append(passed, step); return nil }
	}
	b.check(b.provision(t.Context()))
	if order, _ := os.ReadFile(filepath.Join(b.shared, "order")); string(order) != "a1\na2\nb1\nlast\n" {
		t.Errorf("the steps ended as %q", order)
	}
	if len(passed) != 2 || passed[0] != "b1" {
		t.Errorf("checkpoints were saved after %v", passed)
	}
}

func TestAFailedParallelStepKeepsTheNextFromBeginning(t *testing.T) {
	b := newBench(t, "a", "b")
	b.inline("a1", `until [ -e "$1/b1" ]; do sleep 0.05; done; exit 3`)
	b.on("a")
	b.inline("a2", "true")
	b.on("a")
	b.inline("b1", `touch "$1/b1"`)
	b.on("b")
	b.fails("3")
	if had := b.had(); had != "a= b=b1" {
		t.Errorf("the machines have had %q", had)
	}
}
