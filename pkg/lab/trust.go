package lab

import (
	"context"
	"fmt"

	"mctl/pkg/workspace"
)

// Trust pins the host key that a running machine has now, once agree has seen its fingerprint.
func Trust(ctx context.Context, f workspace.Folder, target string, agree func(machine, fingerprint string) error) error {
	l, err := open(ctx, f, workspace.Change)
	if err != nil {
		return err
	}
	defer l.Close()
	chosen, err := l.Choose([]string{target})
	if err != nil {
		return err
	}
	for _, m := range chosen {
		if err := m.Unreachable(); err != nil {
			return err
		}
		if err := l.trust(ctx, m.Name, agree); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) trust(ctx context.Context, name string, agree func(machine, fingerprint string) error) error {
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
