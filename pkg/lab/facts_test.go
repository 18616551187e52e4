package lab

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/testenv"
)

func TestAMachineThatIsRestoredOrMadeAgainHasNoCachedFacts(t *testing.T) {
	testenv.Slow(t)
	b := upBench(t, twoMachines)
	facts := func(machine string) string { return filepath.Join(b.folder().State.AnsibleDir(machine), "facts") }
	// known returns the machines that have facts, and then gives both some.
	known := func() string {
		var names []string
		for _, machine := range []string{"db", "web"} {
			if _, err := os.Stat(facts(machine)); err == nil {
				names = append(names, machine)
			}
			b.ok(os.MkdirAll(facts(machine), 0o700))
		}
		return strings.Join(names, " ")
	}
	known()
	b.ok(b.save("clean"))
	b.equal(known(), "db web")
	b.ok(b.restore("clean", "web"))
	b.equal(known(), "db")
	b.ok(b.destroy("db"))
	b.ok(b.up(UpOptions{}))
	b.equal(known(), "web")
}
