package lab

import (
	"context"
	"errors"
	"slices"
	"strings"

	"mctl/pkg/guest"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
	"mctl/pkg/step/ansible"
	"mctl/pkg/usage"
)

// running returns the targets, or with no targets every machine that is running. It returns an error
// beside the targets if any of them is not.
func (l *Lab) running(ctx context.Context, targets []string) ([]plan.Machine, error) {
	chosen, err := l.Choose(targets)
	if err != nil {
		return nil, err
	}
	if len(targets) == 0 && len(chosen) != 1 {
		chosen = slices.DeleteFunc(chosen, func(m plan.Machine) bool { return !m.Reachable() })
	}
	if len(chosen) == 0 {
		return nil, errors.New("no machine is running: run `mctl up`")
	}
	guests := l.Guests()
	for i, m := range chosen {
		err = errors.Join(err, m.Unreachable())
		if m.Reachable() {
			chosen[i].Record = guests.LocateSSH(ctx, m.Record)
		}
	}
	return chosen, err
}

// one returns the running machine that target names, which may be left out
// where one is primary, or only one is running.
func (l *Lab) one(ctx context.Context, target []string) (plan.Machine, error) {
	for _, config := range l.File.Machines {
		if config.Primary && len(target) == 0 {
			target = []string{config.Name}
		}
	}
	chosen, err := l.running(ctx, target)
	if err != nil {
		return plan.Machine{}, err
	}
	if len(chosen) > 1 {
		return plan.Machine{}, usage.Errorf("name one machine: %s", strings.Join(plan.Names(chosen), ", "))
	}
	return chosen[0], nil
}

// SSH runs OpenSSH on a machine, and returns the remote command's status.
func SSH(ctx context.Context, f Folder, target, args []string, command ssh.Command) (int, error) {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return 0, err
	}
	defer l.Close()
	m, err := l.one(ctx, target)
	if err != nil {
		return 0, err
	}
	config, err := l.State.SaveSSHConfig(m.Name, l.Guests().Host(m.Record).SSH.Config(m.Name))
	if err != nil {
		return 0, err
	}
	status, err := ssh.Interactive(ctx, config, m.Name, args, command)
	if status == statusNotRun {
		if why := l.Guests().WhyUnreachable(ctx, m.Name); why != nil {
			l.Emit.Warn("%v", why)
		}
	}
	return status, err
}

// SSHConfig returns an OpenSSH configuration for the running machines.
func SSHConfig(ctx context.Context, f Folder, targets []string) (string, error) {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return "", err
	}
	defer l.Close()
	chosen, err := l.running(ctx, targets)
	if err != nil {
		return "", err
	}
	guests := l.Guests()
	blocks := make([]string, len(chosen))
	for i, m := range chosen {
		blocks[i] = guests.Host(m.Record).SSH.Config(m.Name)
	}
	return strings.Join(blocks, "\n"), nil
}

// Inventory returns an Ansible inventory of the machines that are running and
// passed their last readiness check.
func Inventory(ctx context.Context, f Folder) ([]byte, error) {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	chosen, err := l.running(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, m := range chosen {
		if _, declared := l.File.Machine(m.Name); declared && !m.Record.Ready {
			l.Emit.Warn("leaving out %s: it is not ready", m.Name)
		}
	}
	return l.inventory(chosen)
}

// inventory returns that of the machines that are ready.
func (l *Lab) inventory(machines []plan.Machine) ([]byte, error) {
	var hosts []guest.Host
	guests := l.Guests()
	for _, m := range machines {
		if m.Record.Ready {
			hosts = append(hosts, guests.Host(m.Record))
		}
	}
	return ansible.Inventory(l.File, l.State, hosts)
}
