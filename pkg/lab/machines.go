package lab

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"mctl/pkg/barrier"
	"mctl/pkg/boot"
	"mctl/pkg/fabric"
	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A machine is what exists of one: its record, its domain, or both.
type machine struct {
	name   string
	record state.Machine     // zero if it has none
	domain hypervisor.Domain // zero if it has none
	state  hypervisor.State
	// lost says why the machine can only be destroyed.
	lost error
}

// uuid returns the machine's, or nothing if only volumes are left of it.
func (m machine) uuid() string { return cmp.Or(m.domain.UUID, m.record.UUID) }

// made reports whether the machine got as far as having data to keep.
func (m machine) made() bool { return m.record.HasDisk && !m.record.Doomed }

// reachable reports whether there is a guest to log in to.
func (m machine) reachable() bool { return m.made() && m.state == hypervisor.Running }

func (l *Lab) machine(name string) machine {
	if m, exists := l.machines[name]; exists {
		return m
	}
	return machine{name: name, state: hypervisor.NotCreated}
}

// leftovers returns the machines that exist and that the file no longer names.
func (l *Lab) leftovers() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.machines)), func(name string) bool {
		_, declared := l.file.Machine(name)
		return declared
	})
}

// choose returns the machines that targets stand for, leftovers included.
func (l *Lab) choose(targets []string) ([]machine, error) {
	all := *l.file
	all.Machines = slices.Clone(all.Machines)
	for _, name := range l.leftovers() {
		all.Machines = append(all.Machines, machinefile.Machine{Name: name})
	}
	if len(all.Machines) == 0 && len(targets) == 0 {
		return nil, nil
	}
	selected, err := all.Select(targets)
	chosen := make([]machine, len(selected))
	for i, config := range selected {
		chosen[i] = l.machine(config.Name)
	}
	return chosen, usage(err)
}

// inOrder returns every machine that is declared or exists.
func (l *Lab) inOrder() []machine {
	all, _ := l.choose(nil)
	return all
}

func (l *Lab) anyActive() bool {
	return slices.ContainsFunc(l.inOrder(), func(m machine) bool { return m.state.Active() })
}

func (l *Lab) warnOfLeftovers() {
	if left := l.leftovers(); len(left) > 0 {
		l.warn("no longer in the machinefile: %s (remove with `mctl destroy %s`)", strings.Join(left, ", "), strings.Join(left, " "))
	}
}

// layout returns the lab's networks and machines as they stand.
func (l *Lab) layout() fabric.Layout {
	layout := fabric.Layout{Networks: l.record.Networks}
	for _, m := range l.inOrder() {
		if m.made() {
			layout.Machines = append(layout.Machines, m.record)
		}
	}
	return layout
}

func (l *Lab) host(m machine) barrier.Host {
	config, _ := l.file.Machine(m.name)
	return boot.Host(l.dir, l.fabric, config, m.record)
}

// login connects to a running machine. Any goroutine may call it.
func (l *Lab) login(ctx context.Context, name string) (*ssh.Client, error) {
	g, err := l.guest(name)
	if err != nil {
		return nil, err
	}
	return g.Login(ctx)
}

func (l *Lab) guest(name string) (guest.Guest, error) {
	record, err := l.dir.Machine(name)
	if err != nil {
		return guest.Guest{}, err
	}
	keys, err := l.dir.Keys(name)
	dial := func(ctx context.Context) (net.Conn, error) { return l.fabric.Dial(ctx, record) }
	return guest.Guest{Record: record, Keys: keys, Dial: dial}, err
}

// relocate looks for the sshd of each machine that has an ssh.port, and records where it is.
func (l *Lab) relocate(ctx context.Context, roster barrier.Roster) barrier.Roster {
	return roster.WithEndpoints(func(host barrier.Host) ssh.Endpoint {
		record, err := l.dir.Machine(host.Name)
		if err != nil || len(record.OtherSSHPorts) == 0 {
			return host.SSH
		}
		record = l.fabric.LocateSSH(ctx, record)
		if err := l.dir.SaveMachine(record); err != nil {
			l.warn("%v", err)
		}
		return l.host(machine{name: host.Name, record: record}).SSH
	})
}

// unreachable says why there is no logging in to a machine, or returns nil.
func (m machine) unreachable() error {
	switch {
	case m.lost != nil:
		return fmt.Errorf("%s cannot be used: %w\n  Remove it with `mctl destroy %[1]s`; `mctl up` then makes it anew.", m.name, m.lost)
	case m.state == hypervisor.NotCreated || !m.made():
		return fmt.Errorf("%s is not created: run `mctl up %[1]s`", m.name)
	case m.state != hypervisor.Running:
		return fmt.Errorf("%s is %s: start it with `mctl up %[1]s`", m.name, m.state)
	}
	return nil
}

func names(machines []machine) []string {
	all := make([]string, len(machines))
	for i, m := range machines {
		all[i] = m.name
	}
	return all
}
