package boot

import (
	"context"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// Restore makes every machine from a checkpoint, side by side. Each is then paused, or without memory off.
func (p Phase) Restore(ctx context.Context, c engine.Source, restore func(context.Context, engine.Spec) error) error {
	phase := tasks.Phase{Name: "restore", Goal: "restored", Emit: p.Emit}
	machines := map[string]*Machine{}
	for _, m := range p.Machines {
		phase.Machines, machines[m.Record.Name] = append(phase.Machines, m.Record.Name), m
	}
	return phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		m := machines[name]
		m.From = model.Stopped
		if c.Memory {
			// The hooks of a machine that depends on others may need those to be ready.
			m.From, m.hooksDue = model.Running, len(m.Config.DependsOn) > 0
		}
		if c.Memory && !m.hooksDue {
			if _, err := p.Hooks.BeforeStart(ctx, plan.Machine{Name: name, Record: m.Record, State: model.NotCreated}, stage); err != nil {
				return err
			}
		}
		stage("restoring")
		spec, err := m.Spec()
		if err != nil {
			return err
		}
		m.Record.HasDisk = true
		return restore(ctx, spec)
	}).Err()
}

// Records returns the machines' records as they stand.
func (p Phase) Records() (records []state.Machine) {
	for _, m := range p.Machines {
		records = append(records, m.Record)
	}
	return records
}
