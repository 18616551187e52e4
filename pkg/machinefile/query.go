package machinefile

import (
	"fmt"
	"slices"

	"mctl/pkg/model"
)

// Machine returns the machine of that name.
func (l *Lab) Machine(name string) (Machine, bool) {
	if i := slices.IndexFunc(l.Machines, func(m Machine) bool { return m.Name == name }); i >= 0 {
		return l.Machines[i], true
	}
	return Machine{}, false
}

// Network returns the network of that name.
func (l *Lab) Network(name string) (Network, bool) {
	if i := slices.IndexFunc(l.Networks, func(n Network) bool { return n.Name == name }); i >= 0 {
		return l.Networks[i], true
	}
	return Network{}, false
}

// Select returns the machines that the targets stand for, in the lab's order
// and each once. A target is a machine, a group, a glob (web*), an inclusive
// range (web[2:4]), a /regex/ or all; patterns match the names of machines.
// No targets means all. A target that stands for no machine is an error.
func (l *Lab) Select(targets []string) ([]Machine, error) {
	if len(targets) == 0 {
		return slices.Clone(l.Machines), nil
	}
	groups := map[string]*Group{}
	for i, g := range l.Groups {
		groups[g.Name] = &l.Groups[i]
	}
	m, chosen := newMatcher(Names(l.Machines), groups), nameSet{}
	for _, target := range targets {
		names, err := m.match(target)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("the group %s has no machines", quote(target))
		}
		chosen.add(names)
	}
	return l.only(chosen), nil
}

// WithDependencies returns the machines and all that they depend on, directly
// or not, in the lab's order.
func (l *Lab) WithDependencies(machines []Machine) []Machine {
	needed, needs := nameSet{}, l.dependencies()
	for _, m := range machines {
		needed.addWithDependencies(m.Name, needs)
	}
	return l.only(needed)
}

// Dependents returns, for each machine, those of the named ones that depend on
// it, directly or not.
func (l *Lab) Dependents(names []string) map[string][]string {
	dependents, needed, needs := map[string][]string{}, nameSet{}, l.dependencies()
	for _, name := range names {
		clear(needed)
		needed.addWithDependencies(name, needs)
		delete(needed, name)
		for other := range needed {
			dependents[other] = append(dependents[other], name)
		}
	}
	return dependents
}

func (l *Lab) dependencies() map[string][]string {
	needs := make(map[string][]string, len(l.Machines))
	for _, m := range l.Machines {
		needs[m.Name] = m.DependsOn
	}
	return needs
}

func (s nameSet) addWithDependencies(name string, needs map[string][]string) {
	if !s[name] {
		s[name] = true
		for _, other := range needs[name] {
			s.addWithDependencies(other, needs)
		}
	}
}

func (l *Lab) only(names nameSet) []Machine {
	return slices.DeleteFunc(slices.Clone(l.Machines), func(m Machine) bool { return !names[m.Name] })
}

// Names returns the machines' names.
func Names(machines []Machine) []string {
	names := make([]string, len(machines))
	for i, m := range machines {
		names[i] = m.Name
	}
	return names
}

// HooksOf returns the hooks of an event, in declared order.
func (l *Lab) HooksOf(event model.HookEvent) []Hook {
	return slices.DeleteFunc(slices.Clone(l.Hooks), func(h Hook) bool { return h.Event != event })
}
