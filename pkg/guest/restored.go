package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/ssh"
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

// settleKey tries the new client key, and goes back to the saved one if the guest refuses it.
func (w *wait) settleKey(ctx context.Context) error {
	renewed := w.Guest
	renewed.Record.OldKey = false
	client, err := renewed.Login(ctx)
	if err == nil {
		client.Close()
	}
	if !errors.Is(err, ssh.ErrDenied) {
		return err
	}
	w.emit(event.Warning, "it keeps the client key that it was saved with, because its authorized keys cannot be changed")
	w.Keys.Client = *w.Keys.Old
	return w.KeepOldKey()
}
