package boot

import (
	"context"
	"errors"
	"fmt"

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/state"
)

// bootWarm takes a new machine to ready as a clone of its template, or cold if that fails.
func (p Phase) bootWarm(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
	spec, err := p.create(ctx, m, stage)
	if err != nil {
		return guest.Ready{}, err
	}
	why := m.clone(ctx, spec, stage)
	if why == nil {
		// A port that is taken is no fault of the template, and would stop a cold boot too.
		if err := m.Connect(ctx); err != nil {
			return guest.Ready{}, err
		}
		ready, err := m.awaitClone(ctx, stage)
		// A clone that has shown its keys is the machine, whatever else is wrong with it.
		if m.Record.Secured {
			return ready, err
		}
		why = err
	}
	if ctx.Err() != nil {
		return guest.Ready{}, why
	}
	p.Emit.Warn("booting %s cold: %v", m.Record.Name, why)
	m.Cloned = false
	if err := m.template.UndoClone(ctx, m.Record.Spec); err != nil {
		return guest.Ready{}, err
	}
	return p.boot(ctx, m, stage)
}

// clone leaves HasDisk unset: the disk is nobody's until the clone shows its keys.
func (m *Machine) clone(ctx context.Context, spec engine.Spec, stage func(string)) error {
	stage("cloning")
	m.Cloned, m.Record.ClockBehind = true, true
	g, err := m.Guest()
	if err != nil {
		return err
	}
	script, err := g.CloneScript(state.Machine{Spec: m.template.Machine()})
	if err != nil {
		return err
	}
	return m.template.Clone(ctx, spec, script)
}

// awaitClone waits for the guest, and removes the template if that never shows its keys.
func (m *Machine) awaitClone(ctx context.Context, stage func(string)) (guest.Ready, error) {
	// A clone that will never answer has to leave time for a boot.
	half, cancel := context.WithTimeout(ctx, m.Config.BootTimeout/2)
	defer cancel()
	ready, err := m.Await(half, stage)
	switch {
	case m.Record.Secured && err != nil && half.Err() != nil && ctx.Err() == nil:
		return m.Await(ctx, stage)
	case m.Record.Secured:
		return ready, err
	}
	err = fmt.Errorf("its clone did not take up its identity: %w%s", err, m.ConsoleTail(ctx))
	// Each later machine would wait for its clone in vain too.
	if unlock, interrupted := m.template.Lock(ctx); interrupted == nil {
		defer unlock()
		err = errors.Join(err, m.template.Remove(ctx))
	}
	return guest.Ready{}, err
}
