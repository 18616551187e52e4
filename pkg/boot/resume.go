package boot

import (
	"context"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/tasks"
)

// resume lets the suspended and paused targets go on, each after those that it depends on, and then sets
// the clocks of all guests that have stood still. It waits for no guest to be ready, since that may take
// the others. A machine that it fails on, or that depends on one that has to boot, is left to its turn.
func (p Phase) resume(ctx context.Context, machines map[string]*Machine, dependencies map[string][]string) (done func()) {
	var needsBoot func(name string) bool
	needsBoot = func(name string) bool {
		return machines[name].From.Cold() || slices.ContainsFunc(dependencies[name], needsBoot)
	}
	phase := tasks.Phase{Name: "resume", Goal: "resumed", Limit: p.Limit, Emit: p.Emit, After: map[string][]string{}}
	for _, m := range p.Machines {
		if m.Target && m.From != model.Running && !needsBoot(m.Record.Name) {
			phase.Machines = append(phase.Machines, m.Record.Name)
		}
	}
	for _, name := range phase.Machines {
		phase.After[name] = slices.DeleteFunc(slices.Clone(dependencies[name]), func(other string) bool { return machines[other].From == model.Running })
	}
	phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		stage("starting")
		m := machines[name]
		m.Record.ClockBehind = true
		err := p.Engine.Start(ctx, m.Record.Spec)
		if err == nil {
			m.From = model.Running
		}
		return err
	})
	var running []*guest.Machine
	for _, m := range p.Machines {
		if m.From == model.Running || !m.Target {
			running = append(running, m.Machine)
		}
	}
	return guest.CatchUp(ctx, running)
}
