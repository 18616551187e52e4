package machinefile

import (
	"slices"
	"strconv"
	"strings"
)

// misplacedOverridesReader gives overrides its shape. It reads only those in the wrong place,
// because readOverrides has taken the others.
func misplacedOverridesReader(member *shape) Reader[struct{}] {
	return anyMap("a map of machines", member, func(s scope, n *node) struct{} {
		s.addf(&n.place, `"overrides" belongs directly under a machine that has a count`)
		return struct{}{}
	})
}

// readOverrides returns the settings that single machines of a count have for themselves.
func (l *loader) readOverrides(d declaration) map[string]*node {
	n := d.value.get("overrides")
	if n == nil {
		return nil
	}
	if !d.settings.hasKey("count") {
		l.addf(&n.place, `"overrides" is for the machines of a count, and there is no "count"`)
		return nil
	}
	entries, _ := named(shape{}).read(scope{loader: l}, n)
	members := make([]string, d.count)
	for i := range members {
		members[i] = d.key + strconv.Itoa(d.first+i)
	}
	overrides := map[string]*node{}
	for _, e := range entries {
		for _, key := range []string{"count", "first"} {
			if e.value.get(key) != nil {
				l.addf(e.value.at(key), "%q is for all the machines of a count, and cannot be overridden for one", key)
			}
		}
		switch {
		case e.value.kind == nullNode:
		case slices.Contains(members, e.key) && e.value.kind == mapNode:
			overrides[e.key] = e.value
		case slices.Contains(members, e.key) || d.count == 0 || d.mayHave(e):
			l.machineReader.read(scope{loader: l, unused: true}, e.value)
		default:
			l.addf(e.at, "%s is not among the machines of this count, which are %s to %s", quote(e.key), members[0], members[d.count-1])
		}
	}
	return overrides
}

// mayHave reports whether an override is for a machine that the count lacks only for now, because
// the environment or the local file has a say in the count.
func (d declaration) mayHave(override entry) bool {
	number, named := strings.CutPrefix(override.key, d.key)
	_, err := strconv.ParseUint(number, 10, 32)
	count := d.settings.get("count")
	return named && err == nil && (nextReference(count.text) >= 0 || count.file != override.at.file)
}
