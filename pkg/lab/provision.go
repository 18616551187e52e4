package lab

import (
	"context"
	"errors"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/provision"
)

// ProvisionOptions are the choices of a provision.
type ProvisionOptions struct {
	Targets   []string
	KeepGoing bool
	provision.Choice
}

// Provision runs the steps on machines that are running. It gets its roster as
// Up does, by taking each machine through the readiness checks.
func (l *Lab) Provision(ctx context.Context, o ProvisionOptions) error {
	r := l.newRun()
	chosen, err := l.file.Select(o.Targets)
	if err != nil {
		return usage(err)
	}
	if err := errors.Join(l.checkSteps(ctx, o.Choice), l.checkSync(machinefile.Names(chosen))); err != nil {
		return err
	}
	if err := l.open(ctx, change); err != nil {
		return err
	}
	targets := machinefile.Names(chosen)
	absent := slices.DeleteFunc(slices.Clone(targets), func(name string) bool { return l.machine(name).made() || l.machine(name).lost != nil })
	switch {
	case len(absent) == len(targets):
		return NotReadyError{errors.New("there is no machine to provision: run `mctl up`")}
	case len(absent) > 0 && len(o.Targets) == 0:
		l.notice("leaving out what is not created: %s", strings.Join(absent, ", "))
		targets = slices.DeleteFunc(targets, func(name string) bool { return slices.Contains(absent, name) })
	}
	site, err := l.site(ctx)
	if err != nil {
		return err
	}
	roster, err := r.boot(ctx, site, targets, false, 0)
	if err != nil {
		return err
	}
	r.lap("check")
	if o.Again = true; r.mayGoOn(roster, targets, o.KeepGoing) {
		if !o.ChangesNothing() {
			err = r.sync(ctx, roster, targets)
		}
		if err == nil {
			err = r.provision(ctx, roster, targets, o.Choice)
		}
		if err == nil && r.steps == 0 && !o.ChangesNothing() {
			l.notice("no step was run: the machinefile has none for these machines, or only ones that need --provision-with")
		}
	}
	return r.finish(ctx, roster, targets, err)
}
