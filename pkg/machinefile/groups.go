package machinefile

import (
	"maps"
	"slices"
)

// A groupTable collects the groups from the three places that make them: the
// groups key, a machine's count, and a machine's groups.
type groupTable struct {
	groups map[string]*Group
	origin map[string]*place
	direct map[string]nameSet
}

func (t groupTable) add(name string, at *place) {
	if t.groups[name] == nil {
		t.groups[name] = &Group{Name: name}
		t.origin[name] = at
		t.direct[name] = nameSet{}
	}
}

// resolveGroups returns the groups, and a matcher for targets over them.
func (l *loader) resolveGroups(declared, counts []entry, machines []*machineSpec) ([]Group, *matcher) {
	t := groupTable{map[string]*Group{}, map[string]*place{}, map[string]nameSet{}}
	specs := l.readGroups(declared, t)
	for _, e := range counts {
		t.add(e.key, e.keyPlace())
	}
	var machineNames []string
	for _, m := range machines {
		machineNames = append(machineNames, m.Name)
		if count := m.declared.step; count != m.Name {
			t.direct[count][m.Name] = true
		}
		for _, g := range m.groups {
			t.add(g.value, &g.node.place)
			t.direct[g.value][m.Name] = true
		}
	}

	names := slices.Sorted(maps.Keys(t.groups))
	targets := newMatcher(machineNames, t.groups)
	inner := map[string][]edge{}
	for _, name := range names {
		if targets.isMachine[name] {
			l.addf(t.origin[name], "%s is the name of both a machine and a group, which Ansible cannot tell apart", quote(name))
		}
		for _, child := range specs[name].children {
			if l.checkChild(child, names, targets) && !slices.Contains(t.groups[name].Children, child.value) {
				t.groups[name].Children = append(t.groups[name].Children, child.value)
				inner[name] = append(inner[name], edge{child.value, &child.node.place})
			}
		}
		for _, host := range specs[name].hosts {
			if host.value != allGroup && t.groups[host.value] != nil && !targets.isMachine[host.value] {
				inner[name] = append(inner[name], edge{host.value, &host.node.place})
			}
		}
	}
	l.walk("groups contain each other", names, inner, func(name string) {
		for _, host := range specs[name].hosts {
			t.direct[name].add(l.match(targets, host))
		}
		t.groups[name].Hosts = targets.inOrder(t.direct[name])
	})

	var groups []Group
	for _, name := range names {
		groups = append(groups, *t.groups[name])
	}
	return groups, targets
}

func (l *loader) readGroups(entries []entry, t groupTable) map[string]groupSpec {
	reader, specs := groupReader(), map[string]groupSpec{}
	for _, e := range entries {
		spec, _ := reader.read(scope{loader: l}, e.value)
		if e.key == allGroup {
			for _, inner := range e.value.entries {
				if inner.key == "hosts" || inner.key == "children" {
					l.addf(inner.at, `the group "all" always holds every machine, so it takes only "vars"`)
				}
			}
			spec.hosts, spec.children = nil, nil
		} else if err := checkInventoryName(e.key); err != nil {
			l.addf(e.at, "%v", err)
		}
		t.add(e.key, e.keyPlace())
		t.groups[e.key].Vars = spec.vars
		specs[e.key] = spec
	}
	return specs
}

func (l *loader) checkChild(child located[string], groups []string, targets *matcher) bool {
	switch {
	case targets.groups[child.value] != nil:
		return true
	case targets.isMachine[child.value]:
		l.addf(&child.node.place, `%s is a machine, not a group; list it under "hosts"`, quote(child.value))
	case !l.mayBeDropped(child.value):
		l.addf(&child.node.place, "unknown group %s%s", quote(child.value), Suggest(child.value, groups))
	}
	return false
}

// resolveInventoryNames makes sure that Ansible has each name once.
func (l *loader) resolveInventoryNames(machines []*machineSpec, groups []Group) {
	taken := nameSet{}
	for _, g := range groups {
		taken[g.Name] = true
	}
	for _, m := range machines {
		taken[m.Name] = true
	}
	for _, m := range machines {
		if m.InventoryName == m.Name {
			m.InventoryName = ""
		}
		if m.InventoryName != "" && taken[m.InventoryName] {
			l.addf(m.node.at("inventory_name"), "%s is already the name of another host or a group", quote(m.InventoryName))
		}
		taken[m.InventoryName] = true
	}
}
