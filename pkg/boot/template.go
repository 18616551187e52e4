package boot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/ipam"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// PrepareTemplates finds the templates of the machines that are to start warm, and makes those that
// are missing. A machine that can have none boots cold. It reports whether it had to make one.
func (p Phase) PrepareTemplates(ctx context.Context) (made bool, err error) {
	users, err := p.findTemplates(ctx)
	if err != nil {
		return false, err
	}
	phase := tasks.Phase{Name: "template", Goal: "saved", Limit: p.Limit, Emit: p.Emit}
	missing := map[string][]*Machine{}
	for _, machines := range users {
		complete, err := machines[0].template.Complete(ctx)
		if err != nil {
			return false, err
		}
		if !complete {
			name := "template/" + machines[0].Record.Name // no machine's name has a slash
			phase.Machines, missing[name] = append(phase.Machines, name), machines
		}
	}
	outcomes := phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		return p.makeTemplate(ctx, missing[name][0], stage)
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

// findTemplates gives the machines their templates, and returns them grouped by those.
func (p Phase) findTemplates(ctx context.Context) (users [][]*Machine, err error) {
	cold := map[string][]string{} // machines by reason
	for _, m := range p.Machines {
		if !m.Warm {
			continue
		}
		whyNot := "this backend has no warm starts"
		if cloner := p.Engine.Capabilities().Cloner; cloner != nil {
			if m.template, whyNot, err = cloner.Template(ctx, m.Record.Spec, guest.Recipe()); err != nil {
				return nil, err
			}
		}
		if whyNot != "" {
			cold[whyNot] = append(cold[whyNot], m.Record.Name)
		} else if i := slices.IndexFunc(users, func(others []*Machine) bool { return others[0].template.Name() == m.template.Name() }); i >= 0 {
			users[i] = append(users[i], m)
		} else {
			users = append(users, []*Machine{m})
		}
	}
	for _, why := range slices.Sorted(maps.Keys(cold)) {
		p.Emit.Notice("booting %s cold: %s", strings.Join(cold[why], ", "), why)
	}
	return users, nil
}

// makeTemplate boots and saves a machine's template, unless another process gets there first.
func (p Phase) makeTemplate(ctx context.Context, user *Machine, stage func(string)) error {
	t := user.template
	unlock, err := t.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if complete, err := t.Complete(ctx); complete || err != nil {
		return err
	}
	if err := t.Remove(ctx); err != nil {
		return err
	}
	// Its keys are of no use once it is saved.
	scratch := filepath.Join(user.Lab.State.Scratch(), t.Name())
	defer os.RemoveAll(scratch)
	m := &guest.Machine{
		Lab: user.Lab, Record: state.Machine{Spec: t.Machine()}, SharedKeys: user.SharedKeys,
		Config: machinefile.Machine{BootTimeout: user.Config.BootTimeout, SSH: machinefile.SSH{Port: user.Config.SSH.Port}},
	}
	m.Lab.Engine, m.Lab.State, m.Lab.Layout = t, state.At(scratch), ipam.Layout{Machines: []state.Machine{m.Record}}
	if err = bootAndSave(ctx, m, t, stage); err == nil {
		return nil
	}
	cleanup, cancel := tasks.Cleanup(ctx, time.Second)
	defer cancel()
	return errors.Join(fmt.Errorf("%w%s", err, m.ConsoleTail(ctx)), t.Remove(cleanup))
}

func bootAndSave(ctx context.Context, m *guest.Machine, t engine.Template, stage func(string)) error {
	limited, cancel := context.WithTimeoutCause(ctx, m.Config.BootTimeout, errors.New("time ran out"))
	defer cancel()
	stage("creating")
	if err := m.Lab.State.CreateMachine(m.Record); err != nil {
		return err
	}
	seed, err := seedOf(m)
	if err != nil {
		return err
	}
	stage("starting")
	stop, err := t.Boot(limited, seed)
	if err != nil {
		return err
	}
	defer stop()
	if _, err := m.Await(limited, stage); err != nil {
		return err
	}
	stage("saving")
	if err := park(limited, m, t); err != nil {
		return fmt.Errorf("taking it off the network: %w", err)
	}
	return t.Save(ctx)
}

// park has the template's guest wait for a clone's script, and returns once it does.
func park(ctx context.Context, m *guest.Machine, t engine.Template) error {
	g, err := m.Guest()
	if err == nil {
		err = g.Park(ctx, engine.MailboxSerial)
	}
	for err == nil {
		var mailbox []byte
		if mailbox, err = t.ReadMailbox(ctx); guest.Parked(mailbox) {
			break
		}
		time.Sleep(250 * time.Millisecond)
	}
	return err
}
