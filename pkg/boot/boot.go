// Package boot is the first phase of a run: it takes machines to ready, each in a goroutine of its
// own, and collects their outcomes on the barrier.
package boot

import (
	"context"

	"mctl/pkg/barrier"
	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/saved"
	"mctl/pkg/step/hook"
	"mctl/pkg/tasks"
)

// A Phase is the booting of one run. It is complete before the first machine starts, and none changes it.
type Phase struct {
	Engine engine.Lab
	Hooks  hook.Runner
	// Machines are all that take part, in the file's order.
	Machines []*Machine
	// Limit bounds how many boot at once.
	Limit int
	Emit  event.Sink
}

// A Machine is one goroutine's share of the phase.
type Machine struct {
	// Its record is the machine as it is to be.
	*guest.Machine
	// Target says that it is to be started. The others run, and are only checked.
	Target bool
	// From is its state before the phase.
	From model.State
	// Warm asks for a new machine to be cloned from a template.
	Warm bool

	template *saved.Template // set by PrepareTemplates; nil if it boots cold
}

// Run takes the machines to ready, each after those that it depends on.
func (p Phase) Run(ctx context.Context) barrier.Roster {
	return p.run(ctx, func(ctx context.Context, m *Machine, stage func(string)) (ready guest.Ready, err error) {
		m.Record.HooksDone, err = p.Hooks.BeforeStart(ctx, plan.Machine{Name: m.Record.Name, Record: m.Record, State: m.From}, stage)
		if err != nil {
			return ready, err
		}
		return p.takeToReady(ctx, m, stage)
	})
}

// run starts each target in a goroutine of its own, and only checks the other machines.
func (p Phase) run(ctx context.Context, start func(context.Context, *Machine, func(string)) (guest.Ready, error)) barrier.Roster {
	phase := tasks.Phase{
		Name: "boot", Goal: "ready", Limit: p.Limit, Emit: p.Emit,
		After: map[string][]string{}, Quiet: map[string]bool{}, Details: map[string]string{},
	}
	machines, peers := map[string]*Machine{}, new(guest.Peers)
	for _, m := range p.Machines {
		machines[m.Record.Name], m.Peers = m, peers
	}
	for _, m := range p.Machines {
		name := m.Record.Name
		phase.Machines = append(phase.Machines, name)
		phase.Quiet[name], phase.Details[name] = !m.Target, m.Record.IP.String()
		for _, other := range m.Config.DependsOn {
			if m.Target && machines[other] != nil && machines[other].Target {
				phase.After[name] = append(phase.After[name], other)
			}
		}
	}
	defer p.resume(ctx, machines, phase.After)()
	return barrier.Wait(ctx, phase, func(ctx context.Context, name string, stage func(string)) (guest.Ready, error) {
		if m := machines[name]; !m.Target {
			return m.Check(ctx, stage)
		}
		return start(ctx, machines[name], stage)
	})
}

// takeToReady ends with the machine's after_ready hooks. The machines that depend on it wait for those too.
func (p Phase) takeToReady(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
	ready, err := m.WithinBootTimeout(ctx, func(ctx context.Context) (guest.Ready, error) {
		if m.template != nil {
			return p.bootWarm(ctx, m, stage)
		}
		return p.boot(ctx, m, stage)
	})
	if err != nil {
		return ready, err
	}
	return ready, p.Hooks.AfterReady(ctx, m.Record, stage)
}

func (p Phase) boot(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
	if m.From.Cold() {
		if err := p.create(ctx, m, stage); err != nil {
			return guest.Ready{}, err
		}
		m.Record.HasDisk, m.Record.Ready, m.Record.ClockBehind = true, false, false
		if err := m.Lab.State.SaveMachine(m.Record); err != nil {
			return guest.Ready{}, err
		}
	}
	if m.From == model.Running {
		m.CheckClock = true
		return m.Await(ctx, stage)
	}
	stage("starting")
	m.Record.ClockBehind = !m.From.Cold()
	if err := p.Engine.Start(ctx, m.Record.Spec); err != nil {
		return guest.Ready{}, err
	}
	return m.Await(ctx, stage)
}

// create makes whatever is missing of the machine, and applies its edits.
func (p Phase) create(ctx context.Context, m *Machine, stage func(string)) error {
	if m.From == model.NotCreated {
		stage("creating")
	}
	spec, err := m.Spec()
	if err != nil {
		return err
	}
	return p.Engine.Create(ctx, spec)
}
