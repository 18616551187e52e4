package lab

import (
	"context"
	"errors"
	"io"

	"mctl/pkg/evidence"
	"mctl/pkg/guest"
	"mctl/pkg/plan"
)

// CollectOptions are the choices of a collect.
type CollectOptions struct {
	Dir string
	// EarlierRuns takes the files of every run, and not only of the last.
	EarlierRuns bool
	// NoLogin takes only the machines' consoles, which is quick.
	NoLogin bool
}

// Collect puts the evidence of the lab's machines and of its last run into a folder.
func Collect(ctx context.Context, f Folder, o CollectOptions) error {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	c := evidence.Collection{Dir: o.Dir, Runs: l.State.Runs(), Machines: plan.Names(only(l.InOrder(), isCreated)), Emit: l.Emit}
	if len(c.Machines) == 0 && len(c.Runs) == 0 {
		return errors.New("there is nothing to collect: run `mctl up`")
	}
	if !o.EarlierRuns {
		c.Runs = c.Runs[:min(1, len(c.Runs))]
	}
	if c.Mask, err = f.mask(); err != nil {
		return err
	}
	if c.Inventory, err = l.inventory(l.InOrder()); err != nil {
		return err
	}
	c.Console = func(ctx context.Context, name string) (string, error) {
		console, _, err := l.EngineLab().Log(ctx, l.Machine(name).Ref(), 0)
		return guest.PlainText(string(console)), err
	}
	if !o.NoLogin {
		guests := l.Guests()
		c.GuestFiles = func(ctx context.Context, name string, take func(string, io.Reader) error) error {
			// A guest that has never shown its keys has only its console.
			if m := l.Machine(name); m.Unreachable() != nil || !m.Record.Secured {
				return m.Unreachable()
			}
			return guests.During(ctx, name, func(ctx context.Context) error { return guests.Evidence(ctx, name, l.File.Collect, take) })
		}
	}
	return c.Collect(ctx)
}

// mask hides the secrets of the machinefile as it is now, and all that the lab was given before.
func (f Folder) mask() (evidence.Mask, error) {
	remembered, err := evidence.Remembered(f.State)
	return evidence.NewMask(append(remembered, evidence.Fingerprints(f.File.Secrets())...)), err
}

// rememberSecrets is for a command that may give the machinefile's values to a guest or write them to a log.
func (l *Lab) rememberSecrets() error {
	if l.Record.ID == "" || l.mode == Teardown {
		return nil
	}
	return evidence.Remember(l.State, evidence.Fingerprints(l.File.Secrets()))
}
