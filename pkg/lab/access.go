package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/ssh"
)

// running returns the targets, which must all be running, or with no targets
// every machine that is.
func (l *Lab) running(ctx context.Context, targets []string) ([]machine, error) {
	l.dir.RepairModes()
	if err := l.open(ctx, read); err != nil {
		return nil, err
	}
	chosen, err := l.choose(targets)
	if err != nil {
		return nil, err
	}
	if len(targets) == 0 && len(chosen) != 1 {
		if chosen = slices.DeleteFunc(chosen, func(m machine) bool { return !m.reachable() }); len(chosen) == 0 {
			return nil, errors.New("no machine is running: run `mctl up`")
		}
	}
	for i, m := range chosen {
		err = errors.Join(err, m.unreachable())
		if m.reachable() {
			chosen[i].record = l.fabric.LocateSSH(ctx, m.record)
		}
	}
	return chosen, err
}

// one returns the running machine that target names, which may be left out
// where one is primary, or only one is running.
func (l *Lab) one(ctx context.Context, target []string) (machine, error) {
	for _, config := range l.file.Machines {
		if config.Primary && len(target) == 0 {
			target = []string{config.Name}
		}
	}
	chosen, err := l.running(ctx, target)
	if err != nil {
		return machine{}, err
	}
	if len(chosen) > 1 {
		return machine{}, usage(fmt.Errorf("name one machine: %s", strings.Join(names(chosen), ", ")))
	}
	return chosen[0], nil
}

// SSH runs OpenSSH on a machine, and returns the remote command's status.
func (l *Lab) SSH(ctx context.Context, target, args []string, command ssh.Command) (int, error) {
	m, err := l.one(ctx, target)
	if err != nil {
		return 0, err
	}
	config, err := l.dir.SaveSSHConfig(m.name, l.host(m).SSH.Config(m.name))
	if err != nil {
		return 0, err
	}
	status, err := ssh.Interactive(ctx, config, m.name, args, command)
	if status == statusNotRun {
		if why := (watcher{l}).Explain(ctx, m.name); why != nil {
			l.warn("%v", why)
		}
	}
	return status, err
}

// SSHConfig returns an OpenSSH configuration for the running machines.
func (l *Lab) SSHConfig(ctx context.Context, targets []string) (string, error) {
	chosen, err := l.running(ctx, targets)
	if err != nil {
		return "", err
	}
	blocks := make([]string, len(chosen))
	for i, m := range chosen {
		blocks[i] = l.host(m).SSH.Config(m.name)
	}
	return strings.Join(blocks, "\n"), nil
}
