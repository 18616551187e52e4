package machinefile

import (
	"slices"
	"strings"
)

// resolveDependencies resolves depends_on and refuses cycles.
//
// Through defaults or count, machines share one entry. Those of them that the
// entry itself names are what the others wait for, so they wait neither for
// themselves nor for each other.
func (l *loader) resolveDependencies(machines []*machineSpec, targets *matcher) {
	sharers := map[located[string]]nameSet{}
	for _, m := range machines {
		for _, target := range m.dependsOn {
			if sharers[target] == nil {
				sharers[target] = nameSet{}
			}
			sharers[target][m.Name] = true
		}
	}
	edges := map[string][]edge{}
	for _, m := range machines {
		needs := nameSet{}
		for _, target := range m.dependsOn {
			names := l.match(targets, target)
			isPeer := slices.Contains(names, m.Name) && !namesOnlyItself(m, target)
			for _, name := range names {
				if !needs[name] && (!isPeer || !sharers[target][name]) {
					needs[name] = true
					edges[m.Name] = append(edges[m.Name], edge{name, &target.node.place})
				}
			}
		}
		m.DependsOn = targets.inOrder(needs)
	}
	l.walk("machines wait for each other", targets.machines, edges, func(string) {})
}

// namesOnlyItself reports whether a single machine's own depends_on spells out
// its name, which can only be a mistake.
func namesOnlyItself(m *machineSpec, target located[string]) bool {
	return target.value == m.Name && m.declared.step == m.Name && !strings.HasPrefix(target.node.path(), "defaults.")
}
