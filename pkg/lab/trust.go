package lab

import (
	"context"
	"fmt"
)

// Trust pins the host key that a running machine has now, once agree has seen its fingerprint.
func (l *Lab) Trust(ctx context.Context, target string, agree func(machine, fingerprint string) error) error {
	if err := l.open(ctx, change); err != nil {
		return err
	}
	chosen, err := l.choose([]string{target})
	if err != nil {
		return err
	}
	for _, m := range chosen {
		if err := m.unreachable(); err != nil {
			return err
		}
		if err := l.trust(ctx, m.name, agree); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) trust(ctx context.Context, name string, agree func(machine, fingerprint string) error) error {
	g, err := l.guest(name)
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
		l.notice("%s still has its pinned host key, %s", name, fingerprint)
		return l.dir.SavePin(g.Record)
	}
	if err := agree(name, fingerprint); err != nil {
		return err
	}
	g.Record.TrustedKey = key
	if err := l.dir.SaveMachine(g.Record); err != nil {
		return err
	}
	if err := l.dir.SavePin(g.Record); err != nil {
		return err
	}
	l.notice("pinned the host key of %s: %s", name, fingerprint)
	return nil
}
