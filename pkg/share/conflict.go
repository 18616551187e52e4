package share

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"mctl/pkg/copy"
)

// inConflict reports whether a name is in conflict, or lies in a folder that is.
func (r *round) inConflict(name string) bool {
	return len(r.conflicts) > 0 && name != "." && (r.conflicts[name] != nil || r.inConflict(path.Dir(name)))
}

func (r *round) conflictError() error {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(r.conflicts)) {
		sides := slices.Compact(slices.Sorted(slices.Values(r.conflicts[name])))
		lines = append(lines, fmt.Sprintf("%q has different versions on %s", r.host.path(name), strings.Join(sides, " and ")))
	}
	if len(lines) == 0 {
		return nil
	}
	return errors.New(firstLines(lines) + "\nEach keeps its version. Remove or rename those that are not to stay, or make them the same.")
}

// saveConflicts puts the guest's version of what is in conflict beside the host's, as NAME.from-MACHINE.
func (r *round) saveConflicts(c *guestCopy) {
	renamed := map[string]string{}
	for _, name := range c.names {
		e := c.entries[name]
		if !r.inConflict(name) || e.kind != kindFolder && e.staged == "" || r.whyHeld(name, e) != "" {
			continue
		}
		folder, inFolder := renamed[path.Dir(name)]
		to := path.Join(folder, path.Base(name))
		if !inFolder {
			if e.version == r.host.entries[name].version {
				continue
			}
			to = name + ".from-" + c.machine
			for n := 2; !r.host.entries[to].absent() && r.host.entries[to].version != e.version; n++ {
				to = fmt.Sprintf("%s.from-%s-%d", name, c.machine, n)
			}
		}
		if renamed[name] = to; r.host.entries[to].version == e.version {
			continue
		}
		if err := r.host.put(to, e, r.kept.keeper(ofHost)); err != nil {
			r.fail(c, name, fmt.Errorf("differs from this host's version, and cannot be saved beside it: %w", copy.Cause(err)))
		} else if !inFolder {
			r.emit.Warn("%q has different versions, so that of %s is kept as %q", r.host.path(name), c.machine, path.Base(to))
		}
	}
}
