package lab

import (
	"context"
	"fmt"
)

// PinHostKey pins the host key that a running machine shows, once agree has seen its fingerprint. The caller holds the lock.
func (l *Lab) PinHostKey(ctx context.Context, name string, agree func(machine, fingerprint string) error) error {
	g, err := l.Guests().Guest(name)
	if err != nil {
		return err
	}
	if !g.Record.Secured {
		return fmt.Errorf("%s has not been given its keys yet: run `mctl up %[1]s`", name)
	}
	key, fingerprint, err := g.ShownHostKey(ctx)
	if err != nil {
		return fmt.Errorf("%s: cannot log in: %w", name, err)
	}
	if key == g.Keys.Pin(g.Record) {
		l.Emit.Notice("%s still has its pinned host key, %s", name, fingerprint)
		return l.State.SavePin(g.Record)
	}
	if err := agree(name, fingerprint); err != nil {
		return err
	}
	g.Record.TrustedKey = key
	if err := l.State.SaveMachine(g.Record); err != nil {
		return err
	}
	if err := l.State.SavePin(g.Record); err != nil {
		return err
	}
	l.Emit.Notice("pinned the host key of %s: %s", name, fingerprint)
	return nil
}
