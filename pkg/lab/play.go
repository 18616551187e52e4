package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/step"
	"mctl/pkg/step/ansible"
	"mctl/pkg/usage"
)

// PlayOptions are the choices of a play.
type PlayOptions struct {
	Playbooks   []string // as on the command line
	AnsibleArgs []string
	Accelerate  machinefile.Accelerator
	KeepGoing   bool
}

// Play runs playbooks on the machines that are running, with the lab's defaults for Ansible. It is
// no provisioning: only shared folders are synced, nothing is recorded, and no hook runs.
func Play(ctx context.Context, f Folder, o PlayOptions) error {
	playing, err := withOnlyPlay(f, o.Playbooks)
	if err != nil {
		return usage.Wrap(err)
	}
	choice := step.Choice{Options: step.Options{AnsibleArgs: o.AnsibleArgs, Accelerate: o.Accelerate}}
	if err := checkSteps(ctx, playing, choice); err != nil {
		return err
	}
	l, err := Open(ctx, f, Change)
	if err != nil {
		return err
	}
	defer l.Close()
	all := machinefile.Names(f.File.Machines)
	running := only(all, func(name string) bool { return l.Machine(name).Reachable() })
	if len(running) == 0 {
		return NotReadyError{errors.New("no machine is running: run `mctl up`")}
	}
	if others := only(all, func(name string) bool { return !l.Machine(name).Reachable() }); len(others) > 0 {
		l.Emit.Notice("leaving out what is not running: %s", strings.Join(others, ", "))
	}
	if err := l.checkTargets(ctx, running); err != nil {
		return err
	}
	ready := l.roster.Outcomes().Passed()
	if len(ready) < len(running) && !o.KeepGoing {
		l.Emit.Notice("no playbook is run while a machine is not ready; --keep-going runs it on the others")
		return l.finish(ctx, l.roster, running, nil)
	}
	if !choice.ChangesNothing() {
		if err := l.share(ctx, ready); err != nil {
			return err
		}
	}
	timings, err := l.runUnrecorded(ctx, playing.File.Steps[0], ready, choice.Options)
	l.timings = append(l.timings, timings...)
	return l.finish(ctx, l.roster, running, err)
}

// withOnlyPlay returns the folder as if its machinefile had one step, which runs the playbooks.
func withOnlyPlay(f Folder, playbooks []string) (Folder, error) {
	play := f.File.Ansible
	for _, name := range playbooks {
		if info, err := os.Stat(f.Abs(name)); err != nil {
			return f, fmt.Errorf("cannot read the playbook %q: %w", name, errors.Unwrap(err))
		} else if info.IsDir() {
			return f, fmt.Errorf("%q is a folder, not a playbook", name)
		}
		play.Playbooks = append(play.Playbooks, f.Abs(name))
	}
	f.File = new(*f.File)
	f.File.Steps = []machinefile.Step{{Name: "play", Hosts: machinefile.Names(f.File.Machines), Kind: ansible.Kind.Kind, Action: ansible.Action{Ansible: &play}}}
	return f, nil
}
