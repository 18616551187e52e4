package vagrantfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// A variable is one that the Vagrantfile read from the environment.
type variable struct {
	Name string
	At   Place
	Set  bool
	// The file was run again with other values. Where one comes out in the
	// machinefile, and nothing else changes, a reference can stand.
	Text, Number, Unset trial
}

type trial struct {
	Value string
	Lab   *recordedLab // nil if the file failed
}

// A fit is the set of places at which a variable's value comes out.
type fit struct {
	probe string
	// value is what the variable, or the file's default for it, was in the other run.
	value string
	known bool
	spots []spot
	skip  func(*value) bool
}

// A spot is a scalar, and its text cut where the variable's value goes.
type spot struct {
	target *value
	parts  []string
	kind   kind
}

// referToVariables replaces what came from the environment by references.
func (c *converter) referToVariables(rec recording) {
	fits, references := make([]*fit, len(rec.Variables)), make([]string, len(rec.Variables))
	for i, v := range rec.Variables {
		fits[i], references[i] = c.follow(v)
	}
	edits := map[*value][]edit{}
	for i, v := range rec.Variables {
		isSecret := slices.ContainsFunc(rec.Secrets, func(s secret) bool { return s.Name == v.Name })
		switch {
		case fits[i] != nil && fits[i].plan(edits, references[i]):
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
			target.text, target.kind = target.text[:e.from]+e.reference+target.text[e.to:], e.kind
		}
	}
}

// follow returns where a variable goes and the reference to write there, or nil.
func (c *converter) follow(v variable) (*fit, string) {
	for _, t := range []trial{v.Text, v.Number} {
		if t.Lab == nil {
			continue
		}
		probed := convert(c.Options, t.Lab, c.sources).doc
		compare := func(doc *value) *fit {
			f := &fit{probe: t.Value, skip: func(base *value) bool { return v.Name == "HOME" && strings.HasPrefix(base.text, "~") }}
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
			if unset = nil; v.Unset.Lab != nil {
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

// match reports whether two machinefiles differ only by the probe's standing in
// one where one and the same text stands in the other.
func (f *fit) match(base, probed *value) bool {
	if base.is(null) && probed.scalar() {
		return f.matchText(base, "", probed)
	}
	if base.scalar() && probed.scalar() {
		if base.text == probed.text || f.skip(base) {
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

func (f *fit) matchText(target *value, base string, probed *value) bool {
	parts := strings.Split(probed.text, f.probe)
	holes, room := len(parts)-1, len(base)-len(strings.Join(parts, ""))
	if holes == 0 || room < 0 {
		return false
	}
	if !f.known {
		f.value, f.known = base[len(parts[0]):][:room/holes], true
	}
	s := spot{target, parts, text}
	if probed.text == f.probe && (target.is(literal) || probed.is(literal)) {
		s.kind = literal // so that it takes the type of its value
	}
	f.spots = append(f.spots, s)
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

// plan adds the fit's edits, unless another variable has claimed the same text, as
// in ENV["A"] || ENV["B"].
func (f *fit) plan(edits map[*value][]edit, reference string) bool {
	planned := map[*value][]edit{}
	for _, s := range f.spots {
		from := 0
		for _, part := range s.parts[:len(s.parts)-1] {
			from += len(part)
			e := edit{from, from + len(f.value), strings.Join(s.parts, f.value), reference, s.kind}
			if slices.ContainsFunc(edits[s.target], func(old edit) bool { return old.from == e.from || old.from < e.to && e.from < old.to }) {
				return false
			}
			planned[s.target], from = append(planned[s.target], e), e.to
		}
	}
	for target, list := range planned {
		edits[target] = append(edits[target], list...)
	}
	return true
}
