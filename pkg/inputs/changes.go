package inputs

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Changes are the differences between two sets.
type Changes []change

type change struct {
	name, how string
	setting   bool
}

const changed, added, removed = "changed", "is new", "is gone"

// String returns a clause such as "site.yml changed", or nothing if there is no change.
func (all Changes) String() string {
	const most = 3
	var clauses []string
	for _, c := range all[:min(most, len(all))] {
		clauses = append(clauses, c.name+" "+c.how)
	}
	if len(all) > most {
		clauses = append(clauses, fmt.Sprintf("and %d more", len(all)-most))
	}
	return strings.Join(clauses, ", ")
}

// WithoutNew leaves out what was added.
func (all Changes) WithoutNew() Changes {
	return slices.DeleteFunc(all, func(c change) bool { return c.how == added })
}

// ChangesSince returns every difference, those of the settings first.
func (s Set) ChangesSince(old Set) Changes {
	settings := compare(old.Settings, s.Settings, func(digest string) string { return digest })
	for i := range settings {
		settings[i].setting = true
	}
	return append(settings, compare(old.Files, s.Files, func(f File) string { return f.Digest })...)
}

func compare[Value string | File](old, now map[string]Value, digest func(Value) string) (changes Changes) {
	for name, value := range now {
		if was, existed := old[name]; !existed {
			changes = append(changes, change{name: name, how: added})
		} else if digest(was) != digest(value) {
			changes = append(changes, change{name: name, how: changed})
		}
	}
	for name := range old {
		if _, exists := now[name]; !exists {
			changes = append(changes, change{name: name, how: removed})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return strings.Compare(a.name, b.name) })
	return changes
}

// EditsSince is ChangesSince without what is no edit of an input: a machine that came or went, and a
// new file that a hook or a play may have written.
func (s Set) EditsSince(old Set) Changes {
	return slices.DeleteFunc(s.ChangesSince(old), func(c change) bool {
		// A step that has got `inputs`, or lost them, has other files for that reason alone.
		if c.setting || s.MayHoldOutputs != old.MayHoldOutputs {
			return c.how != changed
		}
		return c.how == added && s.MayHoldOutputs && !s.isSurelyRead(c.name)
	})
}

// isSurelyRead reports whether the action names a file or its folder, or Ansible reads that folder by its name.
func (s Set) isSurelyRead(label string) bool {
	folders := strings.Split(filepath.Dir(label), "/")
	return slices.ContainsFunc(s.named, func(named string) bool { return strings.HasPrefix(label+"/", named+"/") }) ||
		slices.ContainsFunc([]string{"roles", "group_vars", "host_vars", "files", "templates", "vars"}, func(name string) bool { return slices.Contains(folders, name) })
}

// WritesSince returns the files that have been written to, even if they have their old content again.
func (s Set) WritesSince(old Set) Changes {
	return slices.DeleteFunc(compare(old.Files, s.Files, func(f File) string { return fmt.Sprint(f.Stamp) }), func(c change) bool { return c.how != changed })
}

// Restamp takes over the stamps of the files whose content is still the same.
func (s Set) Restamp(now Set) {
	for name, file := range s.Files {
		if now.Files[name].Digest == file.Digest {
			s.Files[name] = now.Files[name]
		}
	}
}
