package boot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/saved"
	"mctl/pkg/tasks"
)

// PrepareTemplates finds the templates of the machines that are to start warm, and makes those that
// are missing. A machine that can have none boots cold. It reports whether it had to make one.
func (p Phase) PrepareTemplates(ctx context.Context, templates saved.Templates) (made bool, err error) {
	users, err := p.assignTemplates(ctx, templates)
	if err != nil {
		return false, err
	}
	phase := tasks.Phase{Name: "template", Goal: "saved", Limit: p.Limit, Emit: p.Emit}
	missing := map[string][]*Machine{}
	for _, machines := range users {
		found, err := machines[0].template.Find(ctx)
		if err != nil {
			return false, err
		}
		if !found {
			name := "template/" + machines[0].Record.Name // no machine's name has a slash
			phase.Machines, missing[name] = append(phase.Machines, name), machines
		}
	}
	outcomes := phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		user := missing[name][0]
		return user.template.Make(ctx, user.Machine, stage)
	})
	for _, o := range outcomes {
		if o.Err == nil || ctx.Err() != nil {
			continue
		}
		var names []string
		for _, m := range missing[o.Machine] {
			names = append(names, m.Record.Name)
			m.template = nil
		}
		p.Emit.Warn("booting %s cold, for want of a template: %v", strings.Join(names, ", "), o.Err)
	}
	return len(outcomes) > 0, ctx.Err()
}

// assignTemplates gives the machines their templates, and returns them grouped by those.
func (p Phase) assignTemplates(ctx context.Context, templates saved.Templates) (users [][]*Machine, err error) {
	cold := map[string][]string{} // machines by reason
	for _, m := range p.Machines {
		if !m.Warm {
			continue
		}
		shape := engine.Shape{WhyCold: "this backend has no warm starts"}
		if cloner := p.Engine.Capabilities().Cloner; cloner != nil {
			if shape, err = cloner.Shape(ctx, m.Record.Spec); err != nil {
				return nil, err
			}
		}
		if shape.WhyCold != "" {
			cold[shape.WhyCold] = append(cold[shape.WhyCold], m.Record.Name)
		} else if i := slices.IndexFunc(users, func(others []*Machine) bool { return others[0].template.Shape.Digest == shape.Digest }); i >= 0 {
			m.template, users[i] = users[i][0].template, append(users[i], m)
		} else {
			m.template, users = &saved.Template{Templates: templates, Shape: shape}, append(users, []*Machine{m})
		}
	}
	for _, why := range slices.Sorted(maps.Keys(cold)) {
		p.Emit.Notice("booting %s cold: %s", strings.Join(cold[why], ", "), why)
	}
	return users, nil
}

// bootWarm takes a new machine to ready as a clone of its template, or cold if that fails. It leaves
// HasDisk unset, because the disk is nobody's until the clone shows its keys.
func (p Phase) bootWarm(ctx context.Context, m *Machine, stage func(string)) (guest.Ready, error) {
	stage("cloning")
	m.Cloned, m.Record.ClockBehind = true, true
	why := m.template.Clone(ctx, m.Machine)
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
	if err := p.Engine.Capabilities().Cloner.UndoClone(ctx, m.Record.Spec); err != nil {
		return guest.Ready{}, err
	}
	return p.boot(ctx, m, stage)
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
	if ctx.Err() == nil {
		err = errors.Join(err, m.template.Remove(ctx))
	}
	return guest.Ready{}, err
}
