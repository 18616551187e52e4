package guest

import (
	"crypto/rand"
	"strings"
)

// Every lab that is restored from one checkpoint wakes with the same client key and the same state
// of its kernel's random numbers. The first readiness check replaces both, in the session in which
// it sets the clock.

func (g Guest) hasOldKey() bool { return g.Record.OldKey && g.Keys.Old != nil }

// rekey returns the text that gives a restored guest its own client key. It works without root too.
func (g Guest) rekey() string {
	if !g.hasOldKey() {
		return ""
	}
	return newPart("rekey", "OLD_KEY", strings.Fields(g.Keys.Old.Public())[1], "NEW_KEY", strings.Fields(g.Keys.Client.Public())[1]).text()
}

// reseed returns the text that gives a guest's kernel a new seed, for root to run.
func reseed() string { return newPart("reseed", "SEED", rand.Text()+rand.Text()).text() }
