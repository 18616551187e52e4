package vagrantfile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A variable is one that the Vagrantfile read from the environment.
type variable struct {
	Name string
	At   Place
	Set  bool
	// The file was run again with other values. Where such a value appears in the
	// machinefile, and nothing else changes, a reference can replace it.
	Text, Number, Unset dryRun
}

type dryRun struct {
	Value string
	Lab   *recordedLab // nil if the file failed
}

// A trace is the set of places where a variable's value appears in the machinefile.
type trace struct {
	probe string
	// value is what the variable, or the file's default for it, was in the other run.
	value       string
	known       bool
	occurrences []occurrence
	isHome      bool // the variable is HOME, which paths already give as ~
}

// An occurrence is a scalar, with its text split where the variable's value goes.
type occurrence struct {
	target *value
	parts  []string
	kind   kind
}

// referToVariables replaces what came from the environment by references.
func (c *converter) referToVariables(rec recording) {
	traces, references := make([]*trace, len(rec.Variables)), make([]string, len(rec.Variables))
	for i, v := range rec.Variables {
		traces[i], references[i] = c.traceVariable(v)
	}
	edits := map[*value][]edit{}
	for i, v := range rec.Variables {
		isSecret := slices.ContainsFunc(rec.Secrets, func(s secret) bool { return s.Name == v.Name })
		switch {
		case traces[i] != nil && traces[i].plan(edits, references[i]):
			if v.Name != "HOME" && !isSecret {
				c.note(v.At, "a variable that is read here is now an ${env:...} reference; whatever else the file decided by it is fixed")
			}
		case isSecret || v.Name == "HOME":
		case v.Set:
			c.note(v.At, "%s is no longer read: what followed from its present value is now fixed", v.Name)
		default:
			c.note(v.At, "%s is no longer read: it was not set, and what followed from that is now fixed", v.Name)
		}
	}
	for target, list := range edits {
		slices.SortFunc(list, func(a, b edit) int { return b.from - a.from })
		target.text = list[0].original
		for _, e := range list {
			target.text = target.text[:e.from] + e.reference + target.text[e.to:]
			target.kind = e.kind
		}
	}
}

// traceVariable returns where a variable goes and the reference to write there, or nil.
func (c *converter) traceVariable(v variable) (*trace, string) {
	for _, t := range []dryRun{v.Text, v.Number} {
		if t.Lab == nil {
			continue
		}
		probed := convert(c.Options, t.Lab, c.sources).doc
		compare := func(doc *value) *trace {
			f := &trace{probe: t.Value, isHome: v.Name == "HOME"}
			if !f.match(doc, probed) || !f.known {
				return nil
			}
			return f
		}
		f := compare(c.doc)
		if f == nil {
			continue
		}
		// The default is the file's own, never the value that the variable has now.
		unset := f
		if v.Set {
			unset = nil
			if v.Unset.Lab != nil {
				unset = compare(convert(c.Options, v.Unset.Lab, c.sources).doc)
			}
		}
		switch {
		case unset != nil && !strings.ContainsAny(unset.value, "{}"):
			return f, "${env:" + v.Name + ":-" + unset.value + "}"
		case v.Set:
			return f, "${env:" + v.Name + "}"
		}
	}
	return nil, ""
}

// match reports whether two machinefiles are equal, except that probed has the probe wherever
// base has one particular text.
func (f *trace) match(base, probed *value) bool {
	if base.is(null) && probed.isScalar() {
		return f.matchText(base, "", probed)
	}
	if base.isScalar() && probed.isScalar() {
		if base.text == probed.text || f.isHome && strings.HasPrefix(base.text, "~") {
			return true
		}
		if base.bare != "" && probed.bare != "" {
			return f.matchText(base, base.bare, &value{kind: literal, text: probed.bare})
		}
		return f.matchText(base, cmp.Or(base.bare, base.text), probed)
	}
	if base.kind != probed.kind || len(base.items) != len(probed.items) || !slices.Equal(base.keys, probed.keys) {
		return false
	}
	for i, item := range base.items {
		if !f.match(item, probed.items[i]) {
			return false
		}
	}
	return true
}

func (f *trace) matchText(target *value, base string, probed *value) bool {
	parts := strings.Split(probed.text, f.probe)
	holes, room := len(parts)-1, len(base)-len(strings.Join(parts, ""))
	if holes == 0 || room < 0 {
		return false
	}
	if !f.known {
		f.value, f.known = base[len(parts[0]):][:room/holes], true
	}
	s := occurrence{target, parts, text}
	if probed.text == f.probe && (target.is(literal) || probed.is(literal)) {
		s.kind = literal // so that it takes the type of its value
	}
	f.occurrences = append(f.occurrences, s)
	// Next to another digit, the probe may be part of a sum or a longer number.
	inNumber := regexp.MustCompile(`^\d`).MatchString(f.probe) && regexp.MustCompile(`\d`+f.probe+`|`+f.probe+`\d`).MatchString(probed.text)
	return strings.Join(parts, f.value) == base && !inNumber && !strings.Contains(probed.text, "$"+f.probe)
}

// An edit puts a reference in the place of a part of a scalar's original text.
type edit struct {
	from, to            int
	original, reference string
	kind                kind
}

// plan adds the trace's edits, unless another variable has claimed the same text, as
// in ENV["A"] || ENV["B"].
func (f *trace) plan(edits map[*value][]edit, reference string) bool {
	planned := map[*value][]edit{}
	for _, s := range f.occurrences {
		from := 0
		for _, part := range s.parts[:len(s.parts)-1] {
			from += len(part)
			e := edit{from, from + len(f.value), strings.Join(s.parts, f.value), reference, s.kind}
			if slices.ContainsFunc(edits[s.target], func(old edit) bool { return old.from == e.from || old.from < e.to && e.from < old.to }) {
				return false
			}
			planned[s.target] = append(planned[s.target], e)
			from = e.to
		}
	}
	for target, list := range planned {
		edits[target] = append(edits[target], list...)
	}
	return true
}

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
		for _, t := range []dryRun{v.Text, v.Number} {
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

// alike reports whether two machines' values are equal in every environment. For a machine
// that exists only in a dry run, just the values are compared.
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
