package lab

import (
	"context"
)

// Trust pins the host key that a running machine has now, once agree has seen its fingerprint.
func Trust(ctx context.Context, f Folder, target string, agree func(machine, fingerprint string) error) error {
	l, err := Open(ctx, f, Change)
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
		if err := l.PinHostKey(ctx, m.Name, agree); err != nil {
			return err
		}
	}
	return nil
}
