package cache

import (
	"strings"
	"testing"

	"mctl/pkg/event"
)

func TestAChangeToASharedFileIsAnOutputOnlyIfAGuestHasMadeIt(t *testing.T) {
	for _, written := range []string{"www/index.html", "www/ticket"} {
		for _, byGuest := range []bool{true, false} {
			c := newCheckout(t, strings.Replace(machines, "to: /srv,", "to: /srv, type: shared,", 1)+"  - {name: base, shell: date, cache: true}")
			r := c.request()
			r.Emit = event.Discard
			chain := LookUp(t.Context(), r)
			c.ok(chain.Booted(t.Context()))
			chain.Passed(t.Context(), "")
			if byGuest {
				chain.Taking(r.File.Dir + "/" + written)
			}
			c.write(written, "two")
			if got := chain.Passed(t.Context(), "base"); got != byGuest || chain.Outputs().Has(written) != byGuest {
				t.Errorf("after a write to %s (by a guest: %t), a checkpoint is due: %t", written, byGuest, got)
			}
		}
	}
}

func TestAnEditOfAnEarlierParallelStepKeepsTheCheckpointFromBeingSaved(t *testing.T) {
	c := newCheckout(t, machines+`
  - {name: first, shell: {path: README.md}, cache: {inputs: []}}
  - {name: second, shell: date, parallel: true, cache: {inputs: []}}`)
	r, said := c.request(), ""
	r.Emit = func(e event.Event) { said += e.Message }
	chain := LookUp(t.Context(), r)
	c.ok(chain.Booted(t.Context()))
	c.write("README.md", "two")
	if chain.Passed(t.Context(), "second") || said != "no checkpoint is saved from first on, because during this run README.md changed" {
		t.Errorf("it says %q", said)
	}
}

func TestALabThatIsNotCachedFindsAndSavesNothing(t *testing.T) {
	var chain Chain
	if err := chain.Booted(t.Context()); err != nil || chain.Candidates() != nil || chain.Keyed() != nil || chain.Passed(t.Context(), "") {
		t.Errorf("the empty chain has done something: %v", err)
	}
}
