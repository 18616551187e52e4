package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"mctl/pkg/evidence"
	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/saved"
	"mctl/pkg/tasks"
)

// CollectOptions are the choices of a collect.
type CollectOptions struct {
	Dir string
	// EarlierRuns takes the files of every run, and not only of the last.
	EarlierRuns bool
	// NoLogin takes only the machines' consoles, which is quick.
	NoLogin bool
	// Stopped also takes the files of machines that are paused or off. That needs the lab's lock.
	Stopped bool
}

// Collect puts the evidence of the lab's machines and of its last run into a folder.
func Collect(ctx context.Context, f Folder, o CollectOptions) error {
	mode := Read
	if f.State.RepairModes(); o.Stopped {
		mode, f.Wait = Teardown, true
	}
	l, err := Open(ctx, f, mode)
	if err != nil {
		return err
	}
	defer l.Close()
	c := evidence.Collection{Dir: o.Dir, Runs: l.State.Runs(), Timeline: l.State.TimelineFile(), Machines: plan.Names(only(l.InOrder(), isCreated)), Emit: l.Emit}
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
			switch m := l.Machine(name); {
			case !m.Made() || !m.Record.Secured:
				return m.Unreachable()
			case o.Stopped && m.State.Cold() && m.State != model.Unreachable:
				return l.evidenceFromDisk(ctx, m, take)
			case o.Stopped && m.State == model.Paused:
				if err := l.wake(ctx, &m); err != nil {
					return err
				}
				defer func() { _ = l.EngineLab().Pause(context.WithoutCancel(ctx), m.Ref()) }() // as it was, should it stay
			case m.Unreachable() != nil:
				return m.Unreachable()
			}
			return guests.During(ctx, name, func(ctx context.Context) error { return guests.Evidence(ctx, name, l.File.Collect, take) })
		}
	}
	return c.Collect(ctx)
}

// evidenceFromDisk takes the files of a machine that is off from a copy of it, which boots on no network.
func (l *Lab) evidenceFromDisk(ctx context.Context, m plan.Machine, take func(string, io.Reader) error) (err error) {
	copier, copied := l.EngineLab().Capabilities().Copier, copyOf(m.Record).Spec
	if copier == nil {
		return m.Unreachable()
	}
	defer func() {
		cleanup, cancel := tasks.Cleanup(ctx, 2*time.Second)
		defer cancel()
		err = errors.Join(err, l.discardCopy(cleanup, copied))
	}()
	if err := copier.StartCopy(ctx, m.Name, copied); err != nil {
		return err
	}
	g, err := l.Guests().Guest(m.Name)
	if err != nil {
		return err
	}
	g.Dial = func(ctx context.Context) (net.Conn, error) { return copier.DialCopy(ctx, copied) }
	return g.EvidenceOfCopy(ctx, l.File.Collect, take)
}

// secrets returns those of the machinefile, and the key of saved labs, which every program on the host inherits.
func (f Folder) secrets() []evidence.Fingerprint {
	secrets := f.File.Secrets()
	if key := strings.TrimSpace(f.Getenv(saved.KeyVariable)); key != "" {
		secrets = append(secrets, model.Secret{Name: saved.KeyVariable, Value: key})
	}
	return evidence.Fingerprints(secrets)
}

// mask hides the secrets of the machinefile as it is now, and all that the lab was given before.
func (f Folder) mask() (evidence.Mask, error) {
	remembered, err := evidence.Remembered(f.State)
	return evidence.NewMask(append(remembered, f.secrets()...)), err
}

// rememberSecrets is for a command that may give the machinefile's values to a guest or write them to a log.
func (l *Lab) rememberSecrets() error {
	if l.Record.ID == "" || l.mode == Teardown {
		return nil
	}
	return evidence.Remember(l.State, l.secrets())
}
