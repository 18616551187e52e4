package vagrantfile

import (
	"maps"
	"slices"
)

// sources says which environment variables change what a line gives a machine,
// by the machine's name in the Vagrantfile. Two settings may be equal only
// because their variables are unset, and must then stay two, or neither could
// become a reference.
type sources map[string]map[Place][]string

// findSources compares the real run with the dry runs.
func findSources(rec recording) sources {
	base, found := argumentsByLine(rec.Lab), sources{}
	for name := range base {
		found[name] = map[Place][]string{}
	}
	for _, v := range rec.Variables {
		for _, t := range []trial{v.Text, v.Number} {
			for name, lines := range argumentsByLine(t.Lab) {
				for at, args := range lines {
					if before, known := base[name][at]; known && !slices.EqualFunc(before, args, (*value).equal) {
						found[name][at] = append(found[name][at], v.Name)
					}
				}
			}
		}
	}
	return found
}

func argumentsByLine(lab *recordedLab) map[string]map[Place][]*value {
	if lab == nil {
		return nil
	}
	machines := map[string]map[Place][]*value{}
	for _, m := range lab.Machines {
		lines := map[Place][]*value{}
		for _, outer := range m.Calls {
			for _, c := range append([]call{outer}, outer.Body...) {
				lines[c.At] = append(lines[c.At], c.Args...)
			}
		}
		machines[m.Name] = lines
	}
	return machines
}

// alike reports whether two machines' values are equal whatever the environment.
// A machine that only a dry run has goes by its value alone.
func (s sources) alike(m *machine, v *value, other *machine, others *value) bool {
	return v.equal(others) && (s[m.original] == nil || s[other.original] == nil || maps.Equal(s.of(m, v), s.of(other, others)))
}

func (s sources) of(m *machine, v *value) map[string]bool {
	names := map[string]bool{}
	for inner := range v.all() {
		for _, name := range s[m.original][inner.at] {
			names[name] = true
		}
	}
	return names
}
