package lab

import (
	"context"
	"errors"
	"slices"

	"mctl/pkg/machinefile"
	"mctl/pkg/provision"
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
	// Recreate, if set, has the targets destroyed first, once it has agreed.
	Recreate Confirm
}

// Up takes machines, and those that they depend on, to ready and provisioned.
func (l *Lab) Up(ctx context.Context, o UpOptions) error {
	r := l.newRun()
	named, targets, err := l.checkUp(ctx, o)
	if err != nil {
		return err
	}
	if err := l.open(ctx, create); err != nil {
		return err
	}
	if o.Recreate != nil {
		if err := l.rehearse(ctx, targets, named, true, o.Overcommit); err != nil {
			return err
		}
		if _, err := l.destroy(ctx, DestroyOptions{Targets: named, Confirm: o.Recreate}); err != nil {
			return err
		}
	}
	return r.up(ctx, targets, o)
}

func (r *run) up(ctx context.Context, targets []string, o UpOptions) error {
	if !o.NoProvision {
		created := slices.DeleteFunc(slices.Clone(targets), func(name string) bool { return r.machine(name).made() })
		for _, misfit := range r.ansibleMisfits(ctx, created) {
			r.warn("%s", misfit)
		}
	}

	// Prepare, once, all that the machines share.
	site, err := r.prepare(ctx, targets, o.Overcommit)
	if err != nil {
		return err
	}
	r.lap("prepare")
	if err := r.warmUp(ctx, site, targets, o); err != nil {
		return err
	}

	// Boot them side by side. The roster is the only way out of the barrier.
	roster, err := r.boot(ctx, site, targets, true, o.Parallel)
	if err != nil {
		return err
	}
	r.lap("boot")

	// Provision them together.
	if r.mayGoOn(roster, targets, o.KeepGoing) {
		err = r.sync(ctx, roster, targets)
		if err == nil && !o.NoProvision {
			err = r.provision(ctx, roster, targets, o.Provision)
		}
		if err == nil {
			err = r.labHooks(ctx, machinefile.AfterUp, roster, targets)
		}
	}
	return r.finish(ctx, roster, targets, err)
}

// checkUp returns the machines that an up names, and those with all that they
// depend on. It finds missing files and programs before there is any side effect.
func (l *Lab) checkUp(ctx context.Context, o UpOptions) (named, targets []string, err error) {
	chosen, err := l.file.Select(o.Targets)
	if err != nil {
		return nil, nil, usage(err)
	}
	if len(o.Targets) == 0 {
		chosen = slices.DeleteFunc(chosen, func(m machinefile.Machine) bool { return !m.Autostart })
	}
	if len(chosen) == 0 {
		return nil, nil, usage(errors.New("no machine starts by itself: name one, or say `mctl up all`"))
	}
	named, targets = machinefile.Names(chosen), machinefile.Names(l.file.WithDependencies(chosen))
	// A machine that exists no longer needs its image.
	if o.Recreate != nil || slices.ContainsFunc(targets, func(name string) bool {
		record, _ := l.dir.Machine(name)
		return !record.HasDisk
	}) {
		if err := l.file.CheckFiles(); err != nil {
			return nil, nil, usage(err)
		}
	}
	if !o.NoProvision {
		err = l.checkSteps(ctx, o.Provision)
	}
	return named, targets, errors.Join(err, l.checkSync(targets))
}

func (l *Lab) checkSteps(ctx context.Context, choice provision.Choice) error {
	if err := l.file.CheckSteps(); err != nil {
		return usage(err)
	}
	steps, err := choice.Steps(l.file)
	if err != nil {
		return usage(err)
	}
	return errors.Join(provision.Check(ctx, steps, l.file.Dir, l.Environ), usage(provision.CheckPrompts(steps, l.Terminal)))
}
