package inputs

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Changes are the differences between two sets.
type Changes []Change

// A Change is to one setting or file.
type Change struct {
	// Name is the setting's, or the file's label.
	Name    string
	how     string
	setting bool
}

const changed, added, removed = "changed", "is new", "is gone"

// IsRemoval reports whether the file is gone.
func (c Change) IsRemoval() bool { return c.how == removed }

// String returns a clause such as "site.yml changed", or nothing if there is no change.
func (all Changes) String() string {
	const most = 3
	var clauses []string
	for _, c := range all[:min(most, len(all))] {
		clauses = append(clauses, c.Name+" "+c.how)
	}
	if len(all) > most {
		clauses = append(clauses, fmt.Sprintf("and %d more", len(all)-most))
	}
	return strings.Join(clauses, ", ")
}

// And adds those of further changes that are about something else.
func (all Changes) And(further Changes) Changes {
	named := map[string]bool{}
	for _, c := range all {
		named[c.Name] = true
	}
	return append(all, slices.DeleteFunc(further, func(c Change) bool { return named[c.Name] })...)
}

// WithoutFiles leaves out the files whose labels skip is true of.
func (all Changes) WithoutFiles(skip func(label string) bool) Changes {
	return slices.DeleteFunc(all, func(c Change) bool { return !c.setting && skip(c.Name) })
}

// ChangesSince returns every difference in what is stated, those of the settings first.
func (s Set) ChangesSince(old Set) Changes {
	settings := compareSettings(old.Settings, s.Settings)
	for i, c := range settings {
		var parts []string
		for _, part := range compareSettings(old.Parts[c.Name], s.Parts[c.Name]) {
			parts = append(parts, part.Name)
		}
		if c.how == changed && old.Format == Format && len(parts) > 0 {
			settings[i].how += " (" + strings.Join(parts, ", ") + ")"
		}
	}
	return append(settings, CompareFiles(old.Files, s.Files)...)
}

func compareSettings(old, now map[string]string) Changes {
	changes := compare(old, now, func(digest string) string { return digest })
	for i := range changes {
		changes[i].setting = true
	}
	return changes
}

// CompareFiles returns the differences between two lists of files.
func CompareFiles(old, now map[string]File) Changes {
	return compare(old, now, func(f File) string { return f.Digest })
}

func compare[Value string | File](old, now map[string]Value, digest func(Value) string) (changes Changes) {
	for name, value := range now {
		if was, existed := old[name]; !existed {
			changes = append(changes, Change{Name: name, how: added})
		} else if digest(was) != digest(value) {
			changes = append(changes, Change{Name: name, how: changed})
		}
	}
	for name := range old {
		if _, exists := now[name]; !exists {
			changes = append(changes, Change{Name: name, how: removed})
		}
	}
	return changes.sorted()
}

func (all Changes) sorted() Changes {
	slices.SortFunc(all, func(a, b Change) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// EditsSince is ChangesSince without what is no edit of an input: a log, a machine that came or went, and a
// file that came or went in a synced folder, which the lab itself may have written.
func (s Set) EditsSince(old Set) Changes {
	return slices.DeleteFunc(s.ChangesSince(old), func(c Change) bool {
		return old.Trace.IsLog(c.Name) || (c.how == added || c.how == removed) && (c.setting || s.Files[c.Name].Synced || old.Files[c.Name].Synced)
	})
}

// WritesSince returns the files that have been written to, even if they have their old content again.
func (s Set) WritesSince(old Set) Changes {
	return slices.DeleteFunc(compare(old.Files, s.Files, func(f File) string { return fmt.Sprint(f.Stamp) }), func(c Change) bool { return c.how != changed })
}

// AsGuessed returns a set that can be compared with one of the second release: it has the settings of
// now, and the files that the old one lists, as they are today.
func (r *Reader) AsGuessed(ctx context.Context, now, old Set) Set {
	now.Files = map[string]File{}
	for label, was := range old.Files {
		path := r.roots.Path(label)
		if info, err := os.Stat(path); strings.HasPrefix(label, ".../") || ctx.Err() != nil { // which does not say where the file is
			now.Files[label] = was
		} else if err == nil {
			file, _ := r.fileOf(path, info, executable)
			if file.HasContentOf(was) {
				file = was
			}
			now.Files[label] = file
		}
	}
	return now
}
