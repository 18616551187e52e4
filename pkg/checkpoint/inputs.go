// Package checkpoint is the cache of provisioned labs. It works out the key of a lab after each
// step, and keeps the user's list of checkpoints. The disks and the memory are the engine's.
package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Inputs are all that a step, or the booted lab, was made from. They have digests, and no content.
// Their JSON form is a stored format.
type Inputs struct {
	// Settings go by how a message names them, such as "the image of web".
	Settings map[string]string `json:"settings"`
	// Files go by their paths from the lab's folder. That of one outside it begins with "...".
	Files map[string]File `json:"files"`
	// Guessed says that nobody has listed the files, so that they may include what the run itself writes.
	Guessed bool `json:"guessed,omitempty"`
	// named has the labels of the files and folders that a step names.
	named []string
}

// A File is one among the inputs.
type File struct {
	Digest string `json:"digest"`
	// Stamp changes with any write to the file, so that an unchanged one need not be read again.
	Stamp uint64 `json:"stamp,omitempty"`
}

func newInputs() Inputs { return Inputs{Settings: map[string]string{}, Files: map[string]File{}} }

func digestOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// Digest returns one of all the inputs.
func (in Inputs) Digest() string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(in.Settings)) {
		fmt.Fprintf(sum, "setting %q %s\n", name, in.Settings[name])
	}
	for _, name := range slices.Sorted(maps.Keys(in.Files)) {
		fmt.Fprintf(sum, "file %q %s\n", name, in.Files[name].Digest)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// A change is one difference between two lists of inputs.
type change struct {
	name, how string
	setting   bool
}

const changed, added, removed = "changed", "is new", "is gone"

func (in Inputs) changesSince(old Inputs) []change {
	settings := compare(old.Settings, in.Settings, func(digest string) string { return digest })
	for i := range settings {
		settings[i].setting = true
	}
	return append(settings, compare(old.Files, in.Files, func(f File) string { return f.Digest })...)
}

func compare[Value string | File](old, now map[string]Value, digest func(Value) string) (changes []change) {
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

// editsSince is changesSince without what is no edit of an input: a machine that came or went, and a
// new file that a hook or a play may have written.
func (in Inputs) editsSince(old Inputs) []change {
	return slices.DeleteFunc(in.changesSince(old), func(c change) bool {
		if c.setting {
			return c.how != changed
		}
		if in.Guessed != old.Guessed { // the step has got `inputs`, or lost them
			return c.how != changed
		}
		return c.how == added && in.Guessed && !in.isSurelyRead(c.name)
	})
}

// isSurelyRead reports whether the step names a file or its folder, or Ansible reads that folder by its name.
func (in Inputs) isSurelyRead(label string) bool {
	folders := strings.Split(filepath.Dir(label), "/")
	return slices.ContainsFunc(in.named, func(named string) bool { return strings.HasPrefix(label+"/", named+"/") }) ||
		slices.ContainsFunc([]string{"roles", "group_vars", "host_vars", "files", "templates", "vars"}, func(name string) bool { return slices.Contains(folders, name) })
}

// restamp takes over the stamps of the files whose content is still the same.
func (in Inputs) restamp(now Inputs) {
	for name, file := range in.Files {
		if now.Files[name].Digest == file.Digest {
			in.Files[name] = now.Files[name]
		}
	}
}

// writesSince returns the files that have been written to, even if they have their old content again.
func (in Inputs) writesSince(old Inputs) []change {
	return slices.DeleteFunc(compare(old.Files, in.Files, func(f File) string { return fmt.Sprint(f.Stamp) }), func(c change) bool { return c.how != changed })
}

// describe returns a clause such as "site.yml changed", or nothing if there is no change.
func describe(changes []change) string {
	const most = 3
	var clauses []string
	for _, c := range changes[:min(most, len(changes))] {
		clauses = append(clauses, c.name+" "+c.how)
	}
	if len(changes) > most {
		clauses = append(clauses, fmt.Sprintf("and %d more", len(changes)-most))
	}
	return strings.Join(clauses, ", ")
}
