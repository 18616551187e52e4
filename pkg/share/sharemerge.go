package share

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"mctl/pkg/copy"
)

// A change is a version that a guest has, and the host has not had.
type change struct {
	by *guestCopy
	guestEntry
	weight weight
}

// A weight says how much would be lost with a change. Of two changes to one name the heavier wins, and
// only different contents are a conflict.
type weight int

const (
	unchanged weight = iota
	removal
	newMode
	newContent
)

func weigh(from, to version) weight {
	switch {
	case from == to:
		return unchanged
	case to.absent():
		return removal
	case from.sameContent(to):
		return newMode
	}
	return newContent
}

// changesOf adds a guest's changes to those by name, and warns of those that are not taken back.
func (r *round) changesOf(c *guestCopy, changes map[string][]change) {
	var protected, links []string
	hidden := map[string]bool{} // by a file or a link that is refused, in the place of a folder
	for _, name := range c.names {
		e := c.entries[name]
		w := weigh(c.ledger.entries[name].agreed, e.version)
		switch {
		case hidden[path.Dir(name)], e.unread, e.refused, w == unchanged, e.version == r.host.entries[name].version:
		case r.Protected.covers(r.path(name), e.kind):
			// What the guest has removed, it is sent again. Git rewrites its index even to show the status.
			if e.refused = !e.absent(); e.refused && e.kind != kindFolder && !strings.HasSuffix("/"+name, "/.git/index") {
				before, _, inGit := strings.Cut("/"+name, "/.git/")
				protected = append(protected, map[bool]string{true: before + "/.git", false: before}[inGit][1:])
			}
		case e.kind == kindLink && !staysInside(name, e.content):
			e.refused, links = true, append(links, name)
		default:
			changes[name] = append(changes[name], change{c, e, w})
		}
		if e.refused {
			c.entries[name] = e
		}
		hidden[name] = hidden[path.Dir(name)] || e.refused && e.kind != kindFolder
	}
	if len(protected) > 0 {
		r.Emit.Warn("%s: not taken back from %s, because mctl, Ansible or git would run it on this host: %s", c.Machine, c.Folder.To, someOf(protected))
	}
	if len(links) > 0 {
		r.Emit.Warn("%s: not taken back from %s, because it is a link that may lead out of the shared files: %s", c.Machine, c.Folder.To, someOf(links))
	}
}

// staysInside reports whether a link leads to a shared file, whatever other links of the guest's are on its way.
func staysInside(name, target string) bool {
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	for depth := strings.Count(name, "/"); depth > 0 && len(parts) > 0 && parts[0] == ".."; depth-- {
		parts = parts[1:]
	}
	return !path.IsAbs(target) && !slices.ContainsFunc(parts, func(part string) bool { return part == ".." || copy.IsOwn(part) || strings.EqualFold(part, ".git") })
}

const theHost = "the host"

// choose returns the change to a name that the host is to take, if any, or notes a conflict.
func (r *round) choose(name string, changes []change) (best change, found bool) {
	ours := r.host.entries[name].version
	var rivals []string
	differ := false
	for _, c := range changes {
		w := weigh(c.by.ledger.entries[name].agreed, ours)
		if r.isOthers(name) && c.weight == newContent {
			w = unchanged // its own guests still have it
		}
		switch {
		case w == newContent && c.weight == newContent && !c.sameContent(ours):
			differ, rivals = true, append(rivals, theHost, c.by.Machine)
		case w >= c.weight:
		case c.weight == newContent:
			differ, rivals = differ || best.weight == newContent && !best.sameContent(c.version), append(rivals, c.by.Machine)
			fallthrough
		default:
			if c.weight > best.weight {
				best = c
			}
		}
	}
	if differ {
		r.conflicts[name] = rivals
	}
	return best, !differ && best.weight != unchanged
}

// takeChanges brings the guests' changes to the host.
func (r *round) takeChanges() error {
	changes, chosen := map[string][]change{}, map[string]change{}
	for _, c := range r.copies {
		r.changesOf(c, changes)
	}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		if r.inConflict(path.Dir(name)) {
			continue
		}
		if c, found := r.choose(name, changes[name]); found {
			chosen[name] = c
		}
	}
	r.keepReplaced(chosen)
	names := slices.Sorted(maps.Keys(chosen))
	var failure error // the first; a folder that cannot be written to keeps no other from its files
	take := func(name string, err error) {
		switch c := chosen[name]; {
		case errors.Is(err, errInTheWay) && c.absent(): // the folder has more in it than the guest knew
		case errors.Is(err, errInTheWay):
			r.conflicts[name] = []string{theHost, c.by.Machine}
		case err != nil:
			failure = cmp.Or(failure, fmt.Errorf("cannot write %q: %w", r.path(name), copy.Cause(err)))
		default:
			r.taken++
			r.Authors.note(r.path(name), c.version)
		}
	}
	// Removals come first, and from the inside out, so that a file can take a folder's place.
	for _, name := range slices.Backward(names) {
		if chosen[name].absent() {
			take(name, r.host.remove(name))
		}
	}
	for _, name := range names {
		if !chosen[name].absent() && !r.inConflict(name) {
			take(name, r.host.put(name, chosen[name].guestEntry))
		}
	}
	// A guest must not lose a folder with its new files because something else has the folder's place here.
	for name := range r.conflicts {
		for folder := path.Dir(name); folder != "." && r.host.entries[folder].kind != kindFolder; folder = path.Dir(folder) {
			if !r.host.entries[folder].absent() {
				r.conflicts[folder] = r.conflicts[name]
			}
		}
	}
	return failure
}

// inConflict reports whether a name is in conflict, or lies in a folder that is.
func (r *round) inConflict(name string) bool {
	return name != "." && (r.conflicts[name] != nil || r.inConflict(path.Dir(name)))
}

func (r *round) conflictError() error {
	const most = 10
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(r.conflicts)) {
		sides := slices.Compact(slices.Sorted(slices.Values(r.conflicts[name])))
		lines = append(lines, fmt.Sprintf("%q has different versions on %s", r.path(name), strings.Join(sides, " and ")))
	}
	if len(lines) == 0 {
		return nil
	} else if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("So have %d more files.", len(lines)-most))
	}
	return errors.New(strings.Join(lines, "\n") + "\nEach keeps its version. Remove or rename those that are not to stay, or make them the same.")
}

// saveConflicts keeps each guest's version of what is in conflict as NAME.from-MACHINE.
func (r *round) saveConflicts() error {
	for _, c := range r.copies {
		renamed := map[string]string{}
		for _, name := range c.names {
			e := c.entries[name]
			if e.absent() || e.unread || e.refused || !r.inConflict(name) || e.kind != kindFolder && e.staged == "" {
				continue
			}
			folder, inFolder := renamed[path.Dir(name)]
			to := path.Join(folder, path.Base(name))
			if !inFolder {
				if e.kind == kindFolder && r.host.entries[name].kind == kindFolder {
					continue
				}
				to = name + ".from-" + c.Machine
				for n := 2; !r.host.entries[to].absent() && r.host.entries[to].version != e.version; n++ {
					to = fmt.Sprintf("%s.from-%s-%d", name, c.Machine, n)
				}
			}
			if renamed[name] = to; r.host.entries[to].version == e.version || r.Protected.covers(r.path(to), e.kind) {
				continue
			}
			if err := r.host.put(to, e); err != nil {
				return fmt.Errorf("cannot write %q: %w", r.path(to), copy.Cause(err))
			}
			if !inFolder {
				r.Emit.Warn("%q has different versions, so that of %s is kept as %q", r.path(name), c.Machine, path.Base(to))
			}
		}
	}
	return nil
}
