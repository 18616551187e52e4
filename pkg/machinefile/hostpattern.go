package machinefile

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An ansible step's limit is written in Ansible's host patterns, yet resolved
// here. Ansible would fail a run in which the limit leaves no host, and mctl
// could not tell on which machines the step has run.

var subscripted = regexp.MustCompile(`^(.+)\[(?:(-?\d{1,9})|(\d{1,9}):(\d{0,9}))\]$`)

// HostPatternTerms returns the terms of one of Ansible's host patterns, each
// with its ! or &. Colons separate them only where there is no comma, and only
// outside brackets.
func HostPatternTerms(pattern string) []string {
	if !strings.Contains(pattern, ",") {
		return colonSeparated(pattern)
	}
	return strings.FieldsFunc(pattern, func(r rune) bool { return r == ',' || strings.ContainsRune(blanks, r) })
}

const blanks = " \t\n\f\r"

func colonSeparated(pattern string) (terms []string) {
	start := 0
	for i := 0; i <= len(pattern); i++ {
		switch {
		case i == len(pattern) || strings.IndexByte(":"+blanks, pattern[i]) >= 0:
			if i > start {
				terms = append(terms, pattern[start:i])
			}
			start = i + 1
		case pattern[i] == '[':
			// Brackets do not nest, so many that are never closed cost one pass.
			if n := strings.IndexAny(pattern[i+1:], "[]"); n >= 0 && pattern[i+1+n] == ']' {
				i += n + 1
			}
		}
	}
	return terms
}

func parseHostPattern(text string) ([]string, error) {
	terms := HostPatternTerms(text)
	if len(terms) == 0 || slices.ContainsFunc(terms, func(t string) bool { return strings.HasPrefix(t, "@") }) {
		return nil, fmt.Errorf(`expected a host pattern such as "web:!web1", found %s`, quote(text))
	}
	return terms, nil
}

// applyLimit returns those of the hosts that the limit selects, and whether it
// says anything but all. As in Ansible, the order of its terms does not matter.
func (l *loader) applyLimit(hosts []string, limit []located[string], targets *matcher) (selected []string, narrows bool) {
	union, hasUnion := nameSet{}, false
	excluded, required, intersections := nameSet{}, map[string]int{}, 0
	for _, pattern := range limit {
		terms, err := parseHostPattern(pattern.value)
		if err != nil {
			l.addError(&pattern.node.place, err)
			continue
		}
		narrows = narrows || !slices.Equal(terms, []string{allGroup})
		for _, term := range terms {
			bare := strings.TrimLeft(term, "!&")
			names, err := targets.matchTerm(bare)
			if err != nil && !l.mayBeLost(bare) {
				l.addError(&pattern.node.place, err)
			}
			switch {
			case bare == term:
				union.add(names)
				hasUnion = true
			case term[0] == '!':
				excluded.add(names)
			default:
				intersections++
				for _, name := range names {
					required[name]++
				}
			}
		}
	}
	if !narrows {
		return hosts, false
	}
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool {
		return hasUnion && !union[name] || excluded[name] || required[name] < intersections
	}), true
}

// matchTerm returns the machines of one term, in the lab's order.
func (m *matcher) matchTerm(term string) ([]string, error) {
	switch {
	case term == "localhost", term == "127.0.0.1":
		return nil, nil
	case !isPattern(term) && !strings.HasPrefix(term, "~"):
		return m.match(term)
	}
	return once(m.terms, term, m.searchTerm)
}

func (m *matcher) searchTerm(term string) ([]string, error) {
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
	glob := strings.ReplaceAll(term, "[!", "[^")
	return m.matchNames(term, func(name string) bool {
		matched, _ := path.Match(glob, name)
		return matched
	})
}

// matchNames tries the names of groups too, which a target's pattern does not.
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
