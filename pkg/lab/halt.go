package lab

import (
	"context"
	"errors"
	"slices"
	"time"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

const (
	defaultHaltTimeout = time.Minute // for a machine that the file no longer names
	// A guest that is still booting misses the first press.
	pressEvery = 3 * time.Second
	lookEvery  = 100 * time.Millisecond
)

// Halt shuts machines down, those that depend on others first. With force it
// pulls their plugs.
func (l *Lab) Halt(ctx context.Context, targets []string, force bool) error {
	if err := l.open(ctx, takeAway); err != nil {
		return err
	}
	chosen, err := l.choose(targets)
	if err != nil {
		return err
	}
	started := time.Now()
	halted, err := l.halt(ctx, chosen, force)
	if err == nil {
		l.summarize(halted, "stopped", started)
	}
	return err
}

func (l *Lab) halt(ctx context.Context, chosen []machine, force bool) (int, error) {
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(m machine) bool { return m.state == hypervisor.NotCreated })
	if !force && slices.ContainsFunc(chosen, func(m machine) bool { return m.state == hypervisor.Suspended }) {
		// Its memory may hold what its disk lacks, so it is woken to shut down.
		if err := l.fabric.Build(ctx, l.layout()); err != nil {
			return 0, err
		}
	}
	return l.takeDown(ctx, "halt", hypervisor.Stopped, chosen, func(ctx context.Context, m machine, stage func(string)) error {
		if !m.state.Cold() {
			if !force {
				if err := l.wake(ctx, &m); err != nil {
					return err
				}
			}
			if err := l.machineHooks(ctx, m, machinefile.BeforeHalt, false, stage); err != nil && (!force || ctx.Err() != nil) {
				return err
			} else if err != nil {
				l.warn("%v", err)
			}
			if !force {
				if err := l.shutDown(ctx, m, stage); err != nil {
					return err
				}
			}
		}
		return errors.Join(l.hv.PowerOff(ctx, m.uuid()), l.hv.DiscardMemory(ctx, m.uuid()))
	})
}

// wake lets a suspended or paused machine go on, without waiting for the guest.
func (l *Lab) wake(ctx context.Context, m *machine) error {
	if m.state == hypervisor.Running {
		return nil
	}
	if err := l.hv.Start(ctx, m.uuid()); err != nil {
		return err
	}
	m.state = hypervisor.Running
	// Only a hook in the guest needs the way in, and it reports its own failure.
	if err := l.fabric.Connect(ctx, &m.record); err == nil && m.made() {
		return l.dir.UpdateMachine(m.name, func(r *state.Machine) { r.SSHPort, r.OtherSSHPorts = m.record.SSHPort, m.record.OtherSSHPorts })
	}
	return nil
}

// shutDown presses the power button until the guest is off or its time is up.
func (l *Lab) shutDown(ctx context.Context, m machine, stage func(string)) error {
	stage("shutting down")
	limit := defaultHaltTimeout
	if config, declared := l.file.Machine(m.name); declared {
		limit = config.HaltTimeout
	}
	var pressed time.Time
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		if current, err := l.hv.State(ctx, m.uuid()); err != nil || !current.Active() {
			return err
		}
		if time.Since(pressed) >= pressEvery {
			// The guest may go off just as it is pressed; the next look tells.
			pressed, _ = time.Now(), l.hv.PressPowerButton(ctx, m.uuid())
		}
		time.Sleep(lookEvery)
	}
	l.warn("%s did not shut down within %s (halt_timeout), so it is powered off", m.name, limit)
	return nil
}

// takeDown does a job that ends machines' processes, in reverse dependency
// order, and frees what they held on the host.
func (l *Lab) takeDown(ctx context.Context, name string, goal hypervisor.State, chosen []machine, do job) (int, error) {
	down, err := l.each(ctx, name, string(goal), chosen, l.dependents(chosen), func(ctx context.Context, m machine, stage func(string)) error {
		if err := do(ctx, m, stage); err != nil {
			return err
		}
		return l.fabric.Disconnect(ctx, m.name)
	})
	for _, name := range down {
		m := l.machines[name]
		m.state = goal
		l.machines[name] = m
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if l.record.ID != "" && !l.anyActive() {
		err = errors.Join(err, l.fabric.Rest(ctx))
	}
	return len(down), err
}
