package lab

import (
	"context"
	"errors"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// A Confirm is asked before machines' data is discarded. Its error is a no.
type Confirm func(machines []string) error

// DestroyOptions are the choices of a destroy.
type DestroyOptions struct {
	Targets []string
	Confirm Confirm
	// NoHooks runs no hook, and forgets those that earlier runs have left pending.
	NoHooks bool
	// Discard goes on although files of a shared folder cannot be brought to the host.
	Discard bool
	// NoSync brings none to the host. It is for a lab whose folder has passed to another job.
	NoSync bool
}

// Destroy removes machines with their disks and keys, and with the last of them
// the lab's networks.
func Destroy(ctx context.Context, f Folder, o DestroyOptions) error {
	l, err := Open(ctx, f, Teardown)
	if err != nil {
		return err
	}
	defer l.Close()
	if claim, killedTest := l.State.ClaimIfAbandoned(); killedTest {
		claim.Release()
		o.NoSync = true
	}
	chosen, err := l.prepareDestroy(ctx, o)
	if err != nil {
		return err
	}
	if o.NoHooks {
		var forget []string // none stands for all
		if len(o.Targets) > 0 {
			forget = append(plan.Names(chosen), o.Targets...)
		}
		if err := l.hooks().ForgetPending(forget); err != nil {
			return err
		}
		err = l.destroy(ctx, chosen, l.remove)
	} else {
		err = l.destroyWithHooks(ctx, chosen, o)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := errors.Join(err, l.tidy(ctx)); err != nil {
		return err
	}
	l.tidyCache(ctx, chosen, o.NoSync)
	l.summarize(len(chosen), "destroyed")
	return nil
}

// prepareDestroy returns those of the targets of which anything exists, once the user has agreed and
// their shared files are on the host.
func (l *Lab) prepareDestroy(ctx context.Context, o DestroyOptions) ([]plan.Machine, error) {
	if l.Record.ID != "" && l.Record.Site.Pool != "" {
		conditions, err := engine.FindParts(ctx, l.Engine, l.Label(), l.Emit)
		if err != nil {
			return nil, err
		}
		for name, condition := range conditions { // also of those of which only disks are left
			m := l.Machine(name)
			m.Condition = condition
			l.Machines[name] = m
		}
	}
	chosen, err := l.Choose(o.Targets)
	chosen = only(chosen, func(m plan.Machine) bool { return l.Machines[m.Name].Name != "" })
	if err != nil || len(chosen) == 0 {
		return nil, err
	}
	if o.NoSync {
		if sharing := l.withSharedFiles(chosen); len(sharing) > 0 {
			l.Emit.Notice("discarding what is left in the shared folders of %s", strings.Join(plan.Names(sharing), ", "))
		}
		return chosen, o.Confirm(plan.Names(chosen))
	}
	l.warnOfStoppedShares(chosen)
	if err := o.Confirm(plan.Names(chosen)); err != nil {
		return nil, err
	}
	return chosen, l.finalSync(ctx, chosen, o.Discard)
}

func (l *Lab) destroyWithHooks(ctx context.Context, chosen []plan.Machine, o DestroyOptions) error {
	hooks := l.hooks()
	err := l.destroy(ctx, chosen, func(ctx context.Context, m plan.Machine, stage func(string)) error {
		if err := hooks.BeforeDestroy(ctx, m, stage); err != nil {
			return err
		}
		if l.hasHooks(model.BeforeDestroy) && !o.NoSync {
			if err := l.finalSync(ctx, only([]plan.Machine{m}, plan.Machine.Reachable), o.Discard); err != nil {
				return err
			}
		}
		return l.remove(ctx, m, stage)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(err, hooks.RunPending(ctx, l.Machines))
}

// destroy takes dependents first, because a before_destroy hook may need the machines that its own depends on.
func (l *Lab) destroy(ctx context.Context, chosen []plan.Machine, remove job) error {
	outcomes := l.dependentsFirst(ctx, tasks.Phase{Name: "destroy", Goal: "destroyed"}, chosen, remove)
	for _, name := range outcomes.Passed() {
		delete(l.Machines, name)
	}
	return outcomes.Err()
}

// remove takes one machine away. Its record goes last, because that is how a later run finds the rest.
func (l *Lab) remove(ctx context.Context, m plan.Machine, stage func(string)) error {
	stage("removing")
	if m.Record.UUID != "" {
		// On a full disk this fails, and removing the machine is the cure.
		_ = l.State.UpdateMachine(m.Name, func(record *state.Machine) { record.Destroying = true })
	}
	if err := l.EngineLab().Remove(ctx, m.Ref(), m.Condition.Parts); err != nil {
		return err
	}
	return l.State.RemoveMachine(m.Name)
}

// tidy removes the lab with its last machine. Otherwise it has the networks and
// the running machines forget those that are gone.
func (l *Lab) tidy(ctx context.Context) error {
	switch {
	case l.Record.ID == "" || l.Keyless():
		return nil
	case len(l.Machines) == 0:
		if err := l.EngineLab().RemoveNetworks(ctx); err != nil {
			return err
		}
		return l.State.Forget()
	case !l.anyActive():
		return l.stopNetworks(ctx)
	}
	if err := l.EngineLab().EnsureNetworks(ctx, l.Layout().Topology()); err != nil {
		return err
	}
	return l.refreshGuests(ctx)
}
