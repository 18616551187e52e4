package lab

import (
	"context"
	"errors"
	"slices"
	"time"

	"mctl/pkg/barrier"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/provision"
	"mctl/pkg/usage"
)

// UpOptions are the choices of an up.
type UpOptions struct {
	Targets []string
	// Parallel bounds how many machines boot at once. Zero suits it to the host.
	Parallel int
	// Warm starts every new machine warm, whatever its `start` says.
	Warm        bool
	Overcommit  bool
	KeepGoing   bool
	NoProvision bool
	Provision   provision.Choice
	Cache       CacheUse
	// TTL, if set, is how long from now `mctl prune` has to leave the lab alone.
	TTL time.Duration
	// Recreate, if set, has the targets destroyed first, once it has agreed.
	Recreate Confirm
	// Discard is as in DestroyOptions.
	Discard bool
}

// Up takes machines, and those that they depend on, to ready and provisioned.
func Up(ctx context.Context, f Folder, o UpOptions) error {
	named, targets, err := checkUp(ctx, f, o)
	if err != nil {
		return err
	}
	l, err := open(ctx, f, Create)
	if err != nil {
		return err
	}
	defer l.Close()
	if o.Recreate != nil {
		if err := l.preflight(ctx, plan.Input{Targets: targets, Recreate: named}, o.Overcommit); err != nil {
			return err
		}
		destroy := DestroyOptions{Targets: named, Confirm: o.Recreate, Discard: o.Discard}
		old, err := l.prepareDestroy(ctx, destroy)
		if err == nil {
			err = l.destroyWithHooks(ctx, old, destroy)
		}
		if err != nil {
			return err
		}
	}
	return l.up(ctx, targets, o)
}

func (l *lab) up(ctx context.Context, targets []string, o UpOptions) (err error) {
	if !o.NoProvision {
		created := only(targets, func(name string) bool { return !l.Machine(name).Made() })
		for _, misfit := range provision.PythonMisfits(ctx, l.File, l.Environ, created) {
			l.Emit.Warn("%s", misfit)
		}
	}

	if !o.Provision.Again && len(o.Provision.With) == 0 {
		l.tellEdits(ctx, targets)
	}
	if o.TTL > 0 {
		l.Record.Expires = time.Now().Add(o.TTL).UTC() // which is saved before anything is made
	}
	if l.cache, err = l.newCache(targets, o); err != nil {
		return err
	} else if l.cache != nil {
		defer l.cache.Release()
	}

	// The roster is the only way out of the barrier.
	roster, err := l.prepareAndBoot(ctx, targets, o)
	for errors.Is(err, errPlanAgain) {
		roster, err = l.prepareAndBoot(ctx, targets, o)
	}
	if err != nil {
		return err
	}
	l.lap("boot")
	l.roster = roster

	// Provision them together.
	ready := l.toProvision(roster, targets, o.KeepGoing)
	if len(ready) == 0 {
		return l.finish(ctx, roster, targets, nil)
	}
	// A sync would undo what the restored steps have done to the guests' folders.
	if l.restoring() {
		o.Provision.Restored = l.cache.Restored()
		err = l.share(ctx, ready) // which brings what they wrote to the host
	} else {
		err = l.sync(ctx, ready)
	}
	if len(ready) < len(targets) {
		l.cache = nil
	}
	if err == nil {
		err = l.checkpointBooted(ctx)
	}
	if err == nil && !o.NoProvision {
		err = l.provision(ctx, roster, ready, o.Provision)
	}
	if err == nil {
		err = l.runLabHooks(ctx, model.AfterUp, ready)
	}
	return l.finish(ctx, roster, targets, err)
}

// prepareAndBoot plans, prepares once all that the machines share, and takes them to ready side by side.
func (l *lab) prepareAndBoot(ctx context.Context, targets []string, o UpOptions) (barrier.Roster, error) {
	phase, err := l.prepare(ctx, targets, o)
	if err != nil {
		return barrier.Roster{}, err
	}
	l.lap("prepare")
	if l.restoring() {
		return l.restore(ctx, phase, targets)
	}
	if err := l.prepareTemplates(ctx, phase); err != nil {
		return barrier.Roster{}, err
	}
	roster, err := l.boot(ctx, phase, targets)
	if err == nil && l.cache != nil && len(failures(roster, targets)) == 0 {
		err = l.cache.Booted(ctx)
	}
	return roster, err
}

// checkUp returns the machines that an up names, and those with all that they
// depend on. It finds missing files and programs before there is any side effect.
func checkUp(ctx context.Context, f Folder, o UpOptions) (named, targets []string, err error) {
	chosen, err := f.File.Select(o.Targets)
	if err != nil {
		return nil, nil, usage.Wrap(err)
	}
	if len(o.Targets) == 0 {
		chosen = only(chosen, func(m machinefile.Machine) bool { return m.Autostart })
	}
	if len(chosen) == 0 {
		return nil, nil, usage.Errorf("no machine starts by itself: name one, or say `mctl up all`")
	}
	named, targets = machinefile.Names(chosen), machinefile.Names(f.File.WithDependencies(chosen))
	// A machine that exists no longer needs its image.
	if o.Recreate != nil || slices.ContainsFunc(targets, func(name string) bool {
		record, _ := f.State.Machine(name)
		return !record.HasDisk
	}) {
		if err := errors.Join(f.File.CheckFiles(), f.File.CheckVariables()); err != nil {
			return nil, nil, usage.Wrap(err)
		}
	}
	if !o.NoProvision {
		err = checkSteps(ctx, f, o.Provision)
	}
	return named, targets, errors.Join(err, CheckSync(f.File, targets))
}

func checkSteps(ctx context.Context, f Folder, choice provision.Choice) error {
	if err := errors.Join(f.File.CheckSteps(), f.File.CheckVariables()); err != nil {
		return usage.Wrap(err)
	}
	steps, err := choice.Steps(f.File)
	if err != nil {
		return usage.Wrap(err)
	}
	return errors.Join(provision.Check(ctx, steps, f.File.Dir, f.Environ), usage.Wrap(provision.CheckPrompts(steps, f.Terminal)))
}
