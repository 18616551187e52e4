package machinefile

import (
	"slices"
	"strings"
)

// resolveDependencies resolves depends_on and refuses cycles.
//
// Several machines can share one depends_on entry, through defaults or count. If
// the entry names some of those machines, they wait neither for themselves nor for
// each other, and the remaining machines wait for them.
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

// An edge points to a name. at is where the file declares it.
type edge struct {
	to string
	at *place
}

// walk calls visit for each name, after all those that it leads to. It reports
// cycles as "NOUN: a -> b -> a", but none that crosses one already reported.
func (l *loader) walk(noun string, names []string, edges map[string][]edge, visit func(string)) {
	var (
		path    []string
		places  []*place // of the edge out of each name on the path
		descend func(string)
	)
	done, reported := nameSet{}, nameSet{}
	descend = func(name string) {
		if done[name] {
			return
		}
		if start := slices.Index(path, name); start >= 0 {
			if cycle := path[start:]; !slices.ContainsFunc(cycle, func(n string) bool { return reported[n] }) {
				reported.add(cycle)
				l.addf(places[start], "%s: %s -> %s", noun, strings.Join(cycle, " -> "), name)
			}
			return
		}
		depth := len(path)
		for _, e := range edges[name] {
			path, places = append(path[:depth], name), append(places[:depth], e.at)
			descend(e.to)
		}
		path, places = path[:depth], places[:depth]
		done[name] = true
		visit(name)
	}
	for _, name := range names {
		descend(name)
	}
}
