package boot

import (
	"context"
	"fmt"

	"mctl/pkg/barrier"
	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/saved"
	"mctl/pkg/tasks"
)

// Load makes every machine from a checkpoint, side by side. Each is then paused, or without memory off.
func (p Phase) Load(ctx context.Context, from *saved.Held) error {
	phase := tasks.Phase{Name: "restore", Goal: "restored", Emit: p.Emit}
	machines := map[string]*Machine{}
	for _, m := range p.Machines {
		phase.Machines, machines[m.Record.Name] = append(phase.Machines, m.Record.Name), m
	}
	return phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		m := machines[name]
		if hooksComeBeforeLoad(m, from) {
			if err := p.beforeFirstBoot(ctx, m, stage); err != nil {
				return err
			}
		}
		stage("restoring")
		spec, err := m.Spec()
		if err != nil {
			return err
		}
		m.Record.HasDisk, m.From = true, model.Stopped
		if from.HasMemory(name) {
			m.From = model.Running // as soon as it is unpaused
		}
		if from.Parcel() != nil { // QEMU may hang on the memory of another host
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, m.Config.BootTimeout, fmt.Errorf("it was not restored within its boot_timeout, %s", m.Config.BootTimeout))
			defer cancel()
		}
		return from.Restore(ctx, spec)
	}).Err()
}

// RunRestored is Run for the machines that Load has made.
func (p Phase) RunRestored(ctx context.Context, from *saved.Held) barrier.Roster {
	return p.run(ctx, func(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
		if !hooksComeBeforeLoad(m, from) {
			if err := p.beforeFirstBoot(ctx, m, stage); err != nil {
				return guest.Ready{}, err
			}
		}
		return p.takeToReady(ctx, m, stage)
	})
}

// hooksComeBeforeLoad is false for a machine that has yet to boot, and for one whose before_boot
// hooks may need the machines that it depends on to be ready.
func hooksComeBeforeLoad(m *Machine, from *saved.Held) bool {
	return from.Memory && len(m.Config.DependsOn) == 0
}

func (p Phase) beforeFirstBoot(ctx context.Context, m *Machine, stage func(string)) error {
	_, err := p.Hooks.BeforeStart(ctx, plan.Machine{Name: m.Record.Name, Record: m.Record, State: model.NotCreated}, stage)
	return err
}

// Restart boots machines that have been powered off, as RunRestored does those of a checkpoint without
// memory. Their hooks have run already.
func (p Phase) Restart(ctx context.Context) barrier.Roster {
	return p.run(ctx, func(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
		return m.WithinBootTimeout(ctx, func(ctx context.Context) (guest.Ready, error) { return p.boot(ctx, m, stage) })
	})
}
