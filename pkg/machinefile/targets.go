package machinefile

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const allGroup = "all"

var rangeTarget = regexp.MustCompile(`^([^\[\]]*)\[(\d{1,9}):(\d{1,9})\]([^\[\]]*)$`)

// A matcher resolves targets to machine names.
type matcher struct {
	machines  []string // in the lab's order
	isMachine nameSet
	groups    map[string]*Group
	members   map[string][]string // of the groups resolved so far, with children
	// cache holds the result of each pattern. With `count`, a thousand machines may depend on the same one.
	cache map[string]matched
}

func newMatcher(machines []string, groups map[string]*Group) *matcher {
	m := &matcher{
		machines:  machines,
		isMachine: nameSet{},
		groups:    groups,
		members:   map[string][]string{},
		cache:     map[string]matched{},
	}
	m.isMachine.add(machines)
	return m
}

type matched struct {
	names []string
	err   error
}

func patternTooLong(pattern string) error {
	return fmt.Errorf("%s is longer than the limit of 1,000 characters; use a group", quote(pattern))
}

// A noMatchError is a well-formed target that the lab has nothing for.
type noMatchError struct{ error }

// match returns the machines that a target stands for. Only a group, or all,
// may stand for none.
func (m *matcher) match(target string) ([]string, error) {
	switch {
	case target == allGroup:
		return m.machines, nil
	case m.isMachine[target]:
		return []string{target}, nil
	case m.groups[target] != nil:
		return m.membersOf(target), nil
	case len(target) > maxPattern:
		return nil, patternTooLong(target)
	}
	result, cached := m.cache[target]
	if !cached {
		result.names, result.err = m.search(target)
		m.cache[target] = result
	}
	return result.names, result.err
}

// search resolves a target that is not the name of anything.
func (m *matcher) search(target string) ([]string, error) {
	isExpression := len(target) > 1 && strings.HasPrefix(target, "/") && strings.HasSuffix(target, "/")
	switch {
	case isExpression:
		re, err := regexp.Compile(target[1 : len(target)-1])
		if err != nil {
			return nil, fmt.Errorf("%s is not a valid regular expression: %s", quote(target), clip(strings.TrimPrefix(err.Error(), "error parsing regexp: ")))
		}
		return m.filter(target, re.MatchString)
	case strings.Contains(target, "[") && strings.Contains(target, ":"):
		return m.matchRange(target)
	case isPattern(target):
		if _, err := path.Match(goGlob(target), ""); err != nil {
			return nil, fmt.Errorf("%s is not a valid glob", quote(target))
		}
		return m.filter(target, matchesGlob(target))
	case strings.ContainsAny(target, ", "):
		return nil, fmt.Errorf("no machine or group is called %s; give several targets one by one", quote(target))
	}
	hint := Suggest(target, slices.Concat(m.machines, slices.Sorted(maps.Keys(m.groups)), []string{allGroup}))
	if hint == "" {
		hint = m.listing()
	}
	return nil, noMatchError{fmt.Errorf("no machine or group is called %s%s", quote(target), hint)}
}

func isPattern(target string) bool { return strings.ContainsAny(target, "*?[/") }

// goGlob rewrites the shell's [!x] for path.Match.
func goGlob(glob string) string { return strings.ReplaceAll(glob, "[!", "[^") }

func matchesGlob(glob string) func(string) bool {
	return func(name string) bool {
		matched, _ := path.Match(goGlob(glob), name)
		return matched
	}
}

func (m *matcher) filter(target string, keep func(string) bool) ([]string, error) {
	names := m.where(keep)
	if len(names) == 0 {
		return nil, noMatchError{fmt.Errorf("%s matches no machine%s", quote(target), m.listing())}
	}
	return names, nil
}

func (m *matcher) matchRange(target string) ([]string, error) {
	parts := rangeTarget.FindStringSubmatch(target)
	if parts == nil {
		return nil, fmt.Errorf("%s is not a valid range; write it like machine[2:4]", quote(target))
	}
	from, _ := strconv.Atoi(parts[2])
	to, _ := strconv.Atoi(parts[3])
	if from > to {
		return nil, fmt.Errorf("the range %s runs backwards", quote(target))
	}
	var names []string
	for i := from; i <= to; i++ {
		name := fmt.Sprintf("%s%0*d%s", parts[1], len(parts[2]), i, parts[4])
		if !m.isMachine[name] {
			return nil, noMatchError{fmt.Errorf("the range %s includes %s, which is not a machine%s", quote(target), quote(name), m.listing())}
		}
		names = append(names, name)
	}
	return names, nil
}

// listing names the machines, for a message that has no better suggestion.
func (m *matcher) listing() string {
	const most = 10
	switch {
	case len(m.machines) == 0:
		return "; the lab has no machines"
	case len(m.machines) > most:
		return fmt.Sprintf("; the machines are %s and %d more", strings.Join(m.machines[:most], ", "), len(m.machines)-most)
	}
	return "; the machines are " + strings.Join(m.machines, ", ")
}

func (m *matcher) membersOf(name string) []string {
	group := m.groups[name]
	if members, done := m.members[name]; done || group == nil {
		return members
	}
	m.members[name] = nil // stops the recursion if the groups form a cycle
	set := nameSet{}
	set.add(group.Hosts)
	for _, child := range group.Children {
		set.add(m.membersOf(child))
	}
	m.members[name] = m.inOrder(set)
	return m.members[name]
}

type nameSet map[string]bool

func (s nameSet) add(names []string) {
	for _, name := range names {
		s[name] = true
	}
}

// where returns the machines that pass keep, in the lab's order.
func (m *matcher) where(keep func(string) bool) (names []string) {
	for _, name := range m.machines {
		if keep(name) {
			names = append(names, name)
		}
	}
	return names
}

func (m *matcher) inOrder(set nameSet) []string {
	return m.where(func(name string) bool { return set[name] })
}

// match resolves a target in the file, and reports one that fails.
func (l *loader) match(m *matcher, target located[string]) []string {
	names, err := m.match(target.value)
	if _, missing := errors.AsType[noMatchError](err); err != nil && (!missing || !l.mayBeDropped(target.value)) {
		l.addf(&target.node.place, "%v", err)
	}
	return names
}

// mayBeDropped reports whether a target may refer to a machine or group that was dropped because
// of another problem.
func (l *loader) mayBeDropped(target string) bool {
	return slices.ContainsFunc(l.dropped, func(prefix string) bool {
		return isPattern(target) || strings.HasPrefix(target, prefix)
	})
}
