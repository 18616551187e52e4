package lab

import (
	"context"
	"errors"
	"slices"
	"strings"

	"mctl/pkg/barrier"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/provision"
	"mctl/pkg/usage"
)

// ProvisionOptions are the choices of a provision.
type ProvisionOptions struct {
	Targets   []string
	KeepGoing bool
	provision.Choice
}

// Provision runs the steps on machines that are running. It gets its roster as
// Up does, by taking each machine through the readiness checks.
func Provision(ctx context.Context, f Folder, o ProvisionOptions) error {
	chosen, err := f.File.Select(o.Targets)
	if err != nil {
		return usage.Wrap(err)
	}
	targets := machinefile.Names(chosen)
	if err := errors.Join(checkSteps(ctx, f, o.Choice), CheckSync(f.File, targets)); err != nil {
		return err
	}
	l, err := open(ctx, f, Change)
	if err != nil {
		return err
	}
	defer l.Close()
	absent := only(targets, func(name string) bool { return !l.Machine(name).Made() && l.Machine(name).Lost == nil })
	switch {
	case len(absent) == len(targets):
		return NotReadyError{errors.New("there is no machine to provision: run `mctl up`")}
	case len(absent) > 0 && len(o.Targets) == 0:
		l.Emit.Notice("leaving out what is not created: %s", strings.Join(absent, ", "))
		targets = slices.DeleteFunc(targets, func(name string) bool { return slices.Contains(absent, name) })
	}
	host, err := l.Engine.Host(ctx)
	if err != nil {
		return err
	}
	roster, err := l.check(ctx, targets, host.Parallel)
	if err != nil {
		return err
	}
	l.lap("check")
	ready := l.toProvision(roster, targets, o.KeepGoing)
	if len(ready) == 0 {
		return l.finish(ctx, roster, targets, nil)
	}
	o.Again = true
	if !o.ChangesNothing() {
		err = l.sync(ctx, ready)
	}
	if err == nil {
		err = l.provision(ctx, roster, ready, o.Choice)
	}
	if err == nil && l.steps == 0 && !o.ChangesNothing() {
		l.Emit.Notice("no step was run: the machinefile has none for these machines, or only ones that need --provision-with")
	}
	return l.finish(ctx, roster, targets, err)
}

// toProvision returns the targets that are ready, or none if one has failed and the others are not to go on.
func (l *lab) toProvision(roster barrier.Roster, targets []string, keepGoing bool) []string {
	ready := only(roster.Outcomes().Passed(), func(name string) bool { return slices.Contains(targets, name) })
	if len(ready) == len(targets) || keepGoing {
		return ready
	}
	if len(ready) > 0 && len(l.File.Steps) > 0 {
		l.Emit.Notice("nothing is provisioned while a machine is not ready; --keep-going provisions the others")
	}
	return nil
}

// sync brings the folders of machines that have just become ready up to date.
func (l *lab) sync(ctx context.Context, ready []string) error {
	syncing := Syncing(l.File, ready)
	if len(syncing) == 0 {
		return nil
	}
	defer l.lap("sync")
	if err := l.Reread(ctx); err != nil {
		return err
	}
	return SyncOnce(ctx, l.Workspace, syncing)
}

// provision runs the provisioning phase, and then its hooks.
func (l *lab) provision(ctx context.Context, roster barrier.Roster, ready []string, choice provision.Choice) error {
	if len(l.File.Steps) == 0 {
		return nil
	}
	if err := l.Reread(ctx); err != nil { // for the machines that have just been made
		return err
	}
	phase := l.provisionPhase(ready, choice)
	phase.Inputs = func(step string) string { return l.recordInputs(ctx, step) }
	phase.Checkpoint = func(step string) func() error { return l.checkpointAfter(ctx, step) }
	timings, err := phase.Run(ctx, roster)
	l.timings, l.steps = append(l.timings, timings...), len(timings)+len(choice.Restored)
	if len(timings) > 0 {
		l.State.TidyInputs()
	}
	if err != nil || l.steps == 0 || choice.ChangesNothing() {
		return err
	}
	return l.runLabHooks(ctx, model.AfterProvision, ready)
}

func (l *lab) provisionPhase(ready []string, choice provision.Choice) provision.Phase {
	return provision.Phase{
		Choice: choice, Lab: l.File, State: l.State, Targets: ready, Folder: l.folder, Guests: l.Guests(),
		Runtime: l.Runtime, Environ: l.hooks().Environ, Terminal: l.Terminal, Color: l.Color, Emit: l.Emit,
		Share: l.share,
	}
}
