package boot

import (
	"context"
	"errors"
	"fmt"

	"mctl/pkg/hypervisor"
)

// A Warm is how a new machine starts from a template.
type Warm struct {
	Template
	// Fallback is told why the machine boots cold after all.
	Fallback func(why error)
}

// startWarm takes a new machine to ready as a clone. If it reports that it is not
// done, it has cleared away the clone, and the machine is to boot cold.
func (m *Machine) startWarm(ctx context.Context, stage func(string)) (done bool, err error) {
	if err := m.create(ctx, stage); err != nil {
		return true, err
	}
	why := m.clone(ctx, stage)
	if why == nil {
		if err := m.connect(ctx); err != nil {
			return true, err
		}
		// A clone that will never answer has to leave time for a boot.
		half, cancel := context.WithTimeout(ctx, m.Config.BootTimeout/2)
		defer cancel()
		switch why = m.await(half, stage); {
		case m.Record.Secured && why != nil && half.Err() != nil && ctx.Err() == nil:
			return true, m.await(ctx, stage)
		case m.Record.Secured:
			return true, why
		}
		why = fmt.Errorf("its clone did not take up its identity: %w%s", why, indented(m.consoleNotes(ctx)))
		if ctx.Err() == nil {
			// Each later machine would wait for its clone in vain too.
			why = errors.Join(why, m.Warm.Discard(ctx))
		}
	}
	if ctx.Err() != nil {
		return true, why
	}
	m.Warm.Fallback(why)
	m.Warm = nil
	// A thaw that failed has left memory, which would not fit a new disk.
	if err := errors.Join(m.Hypervisor.PowerOff(ctx, m.Record.UUID), m.Hypervisor.DiscardMemory(ctx, m.Record.UUID)); err != nil {
		return true, err
	}
	err = m.Pool.Remove(ctx, m.volume(hypervisor.RootVolume))
	return err != nil, err
}

// clone leaves HasDisk unset: the disk is nobody's until the clone shows its keys.
func (m *Machine) clone(ctx context.Context, stage func(string)) error {
	stage("cloning")
	g, err := m.guest()
	if err != nil {
		return err
	}
	letter, err := g.Letter(m.Warm.Record)
	if err != nil {
		return err
	}
	m.Record.ClockBehind = true
	return m.Warm.Clone(ctx, m.spec(), letter)
}
