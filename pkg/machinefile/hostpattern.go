package machinefile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An ansible step's limit is written in Ansible's host patterns, yet resolved
// here. Ansible would fail a run in which the limit leaves no host, and mctl
// could not tell on which machines the step has run.

var (
	subscripted = regexp.MustCompile(`^(.+)\[(?:(-?\d{1,9})|(\d{1,9}):(\d{0,9}))\]$`)
	colonTerm   = regexp.MustCompile(`(?:\[[^\[\]]*\]|[^:\s])+`)
	commaTerm   = regexp.MustCompile(`[^,\s]+`)
)

// HostPatternTerms returns the terms of one of Ansible's host patterns, each
// with its ! or &. Colons separate them only where there is no comma, and only
// outside brackets.
func HostPatternTerms(pattern string) []string {
	if strings.Contains(pattern, ",") {
		return commaTerm.FindAllString(pattern, -1)
	}
	return colonTerm.FindAllString(pattern, -1)
}

// applyLimit returns the hosts that the limit selects, and whether the limit is anything other
// than "all". As in Ansible, the order of its terms does not matter.
func (l *loader) applyLimit(hosts []string, limit []located[string], targets *matcher) (selected []string, narrows bool) {
	selected = slices.Clone(hosts)
	union, hasUnion := nameSet{}, false
	for _, pattern := range limit {
		terms := HostPatternTerms(pattern.value)
		if len(terms) == 0 || slices.ContainsFunc(terms, func(t string) bool { return strings.HasPrefix(t, "@") }) {
			l.addError(&pattern.node.place, fmt.Errorf(`expected a host pattern such as "web:!web1", found %s`, quote(pattern.value)))
			continue
		}
		narrows = narrows || !slices.Equal(terms, []string{allGroup})
		for _, term := range terms {
			bare := strings.TrimLeft(term, "!&")
			names, err := targets.matchTerm(bare)
			if err != nil && !l.mayBeDropped(bare) {
				l.addError(&pattern.node.place, err)
			}
			switch {
			case bare == term:
				union.add(names)
				hasUnion = true
			case term[0] == '!':
				selected = slices.DeleteFunc(selected, func(name string) bool { return slices.Contains(names, name) })
			default:
				selected = slices.DeleteFunc(selected, func(name string) bool { return !slices.Contains(names, name) })
			}
		}
	}
	return slices.DeleteFunc(selected, func(name string) bool { return hasUnion && !union[name] }), narrows
}

// matchTerm returns the machines of one term, in the lab's order.
func (m *matcher) matchTerm(term string) ([]string, error) {
	switch {
	case term == "localhost", term == "127.0.0.1":
		return nil, nil
	case !isPattern(term) && !strings.HasPrefix(term, "~"):
		return m.match(term)
	case len(term) > maxPattern:
		return nil, patternTooLong(term)
	}
	if expression, ok := strings.CutPrefix(term, "~"); ok {
		re, err := regexp.Compile("^(?:" + expression + ")")
		if err != nil {
			return nil, fmt.Errorf("%s is not a valid regular expression", quote(term))
		}
		return m.matchNames(term, re.MatchString)
	}
	if parts := subscripted.FindStringSubmatch(term); parts != nil {
		names, err := m.matchTerm(parts[1])
		if err != nil {
			return nil, err
		}
		from, _ := strconv.Atoi(parts[2] + parts[3])
		if from < 0 {
			from += len(names)
		}
		to := from
		if parts[3] != "" {
			if to, err = strconv.Atoi(parts[4]); err != nil {
				to = len(names)
			}
		}
		if from < 0 || from >= len(names) || to < from {
			return nil, fmt.Errorf("%s selects nothing: there are %d machines in %s, counted from 0", quote(term), len(names), quote(parts[1]))
		}
		return names[from:min(to+1, len(names))], nil
	}
	return m.matchNames(term, matchesGlob(term))
}

// matchNames returns the machines whose own name or whose group's name matches. A target's
// pattern, in contrast, is tried only on the names of machines.
func (m *matcher) matchNames(term string, matches func(string) bool) ([]string, error) {
	set, found := nameSet{}, false
	for _, name := range slices.Concat(m.machines, slices.Collect(maps.Keys(m.groups))) {
		if matches(name) {
			names, _ := m.match(name) // a name always matches
			set.add(names)
			found = true
		}
	}
	if !found {
		return nil, fmt.Errorf("%s matches no machine or group%s", quote(term), m.listing())
	}
	return m.inOrder(set), nil
}
