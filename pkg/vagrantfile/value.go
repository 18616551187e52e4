package vagrantfile

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/machinefile"
)

type kind int

const (
	null     kind = iota
	text          // quoted wherever YAML would take it for something else
	literal       // a number, a boolean or a reference, which is never quoted
	sequence      // a list
	mapping       // a map that keeps its order
)

// A value is a piece of a Vagrantfile's data or of the machinefile, and knows
// which line it came from. The methods that read take nil for an absent value.
type value struct {
	kind  kind
	text  string   // as a machinefile spells it: see machinefile.Escape
	bare  string   // of a size: the number that means the same without a unit
	keys  []string // of a mapping
	items []*value
	at    Place
}

func newText(s string, at Place) *value { return &value{kind: text, text: s, at: at} }
func newInt(n int, at Place) *value     { return &value{kind: literal, text: strconv.Itoa(n), at: at} }
func newBool(b bool, at Place) *value {
	return &value{kind: literal, text: strconv.FormatBool(b), at: at}
}
func newMap(at Place) *value { return &value{kind: mapping, at: at} }

// newList returns nil for no items, so that set leaves the key out.
func newList(items ...*value) *value {
	items = slices.DeleteFunc(slices.Clone(items), func(v *value) bool { return v == nil })
	if len(items) == 0 {
		return nil
	}
	return &value{kind: sequence, items: items, at: items[0].at}
}

func newTexts(texts []string, at Place) *value {
	var items []*value
	for _, s := range texts {
		items = append(items, newText(s, at))
	}
	return newList(items...)
}

// UnmarshalJSON keeps the order of keys.
func (v *value) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return v.decode(decoder)
}

func (v *value) decode(decoder *json.Decoder) error {
	token, err := decoder.Token()
	switch t := token.(type) {
	case string:
		v.kind, v.text = text, machinefile.Escape(t)
	case json.Number:
		v.kind, v.text = literal, t.String()
	case bool:
		v.kind, v.text = literal, strconv.FormatBool(t)
	case json.Delim:
		v.kind = sequence
		if t == '{' {
			v.kind = mapping
		}
		for decoder.More() {
			if v.kind == mapping {
				key, _ := decoder.Token()
				name, _ := key.(string)
				v.keys = append(v.keys, name)
			}
			item := &value{}
			if err := item.decode(decoder); err != nil {
				return err
			}
			v.items = append(v.items, item)
		}
		_, err = decoder.Token()
	}
	return err
}

// cloneAt returns a deep copy that comes from at.
func (v *value) cloneAt(at Place) *value {
	copied := v.clone()
	for inner := range copied.all() {
		inner.at = at
	}
	return copied
}

func (v *value) clone() *value {
	if v == nil {
		return nil
	}
	copied := *v
	copied.keys, copied.items = slices.Clone(v.keys), nil
	for _, item := range v.items {
		copied.items = append(copied.items, item.clone())
	}
	return &copied
}

// all yields v and everything in it.
func (v *value) all() iter.Seq[*value] {
	return func(yield func(*value) bool) { v.walk(yield) }
}

func (v *value) walk(yield func(*value) bool) bool {
	return v == nil || yield(v) && !slices.ContainsFunc(v.items, func(item *value) bool { return !item.walk(yield) })
}

func (v *value) is(k kind) bool { return v != nil && v.kind == k }
func (v *value) isScalar() bool { return v.is(text) || v.is(literal) }

func (v *value) String() string {
	if v == nil {
		return ""
	}
	return v.text
}

// isTrue follows Ruby's idea of truth, except that the text "false" is false too.
func (v *value) isTrue() bool  { return v != nil && v.kind != null && v.text != "false" }
func (v *value) isFalse() bool { return v.String() == "false" }

// asText returns a scalar as text, and nil for an empty one.
func (v *value) asText() *value {
	if v.String() == "" {
		return nil
	}
	return newText(v.text, v.at)
}

// ifTrue returns true for a key whose default is false, or else nil.
func (v *value) ifTrue() *value {
	if !v.isTrue() {
		return nil
	}
	return newBool(true, v.at)
}

// ifFalse returns false for a key whose default is true, or else nil.
func (v *value) ifFalse() *value {
	if !v.isFalse() {
		return nil
	}
	return newBool(false, v.at)
}

// orNil returns nil for an empty list or map.
func (v *value) orNil() *value {
	if v == nil || !v.isScalar() && len(v.items) == 0 {
		return nil
	}
	return v
}

// list returns the items of nested lists, or a value by itself.
func (v *value) list() []*value {
	if v == nil || v.kind == null {
		return nil
	}
	if v.kind != sequence {
		return []*value{v}
	}
	var items []*value
	for _, item := range v.items {
		items = append(items, item.list()...)
	}
	return items
}

func (v *value) strings() []string {
	var texts []string
	for _, item := range v.list() {
		texts = append(texts, item.text)
	}
	return texts
}

// fields yields a map's entries. The caller may remove entries while it iterates.
func (v *value) fields() iter.Seq2[string, *value] {
	return func(yield func(string, *value) bool) {
		if !v.is(mapping) {
			return
		}
		keys, items := slices.Clone(v.keys), slices.Clone(v.items)
		for i, key := range keys {
			if !yield(key, items[i]) {
				return
			}
		}
	}
}

func (v *value) index(key string) int {
	if v == nil {
		return -1
	}
	return slices.Index(v.keys, key)
}

// get returns nil for a key that is absent or null.
func (v *value) get(key string) *value {
	if i := v.index(key); i >= 0 && v.items[i].kind != null {
		return v.items[i]
	}
	return nil
}

// take removes keys, and returns the value of the first that has one.
func (v *value) take(keys ...string) (found *value) {
	for _, key := range keys {
		if found == nil {
			found = v.get(key)
		}
		if i := v.index(key); i >= 0 {
			v.removeAt(i)
		}
	}
	return found
}

func (v *value) removeAt(i int) {
	v.items = slices.Delete(v.items, i, i+1)
	if v.kind == mapping {
		v.keys = slices.Delete(v.keys, i, i+1)
	}
}

// set adds or replaces a key, and does nothing if item is nil. It returns v.
func (v *value) set(key string, item *value) *value {
	switch i := v.index(key); {
	case item == nil:
	case i >= 0:
		v.items[i] = item
	default:
		v.keys, v.items = append(v.keys, key), append(v.items, item)
	}
	return v
}

func (v *value) merge(over *value) *value {
	for key, item := range over.fields() {
		v.set(key, item)
	}
	return v
}

// assign records a call as a setting. An assignment of nil unsets it.
func (v *value) assign(c call) {
	key, isAssignment := strings.CutSuffix(c.Path, "=")
	switch arg := c.arg(0); {
	case arg != nil:
		v.set(key, arg)
	case isAssignment:
		v.take(key)
	default:
		v.set(key, newBool(true, c.At))
	}
}

// equal compares content, whatever the order of keys.
func (v *value) equal(other *value) bool {
	if v == nil || other == nil {
		return v == other
	}
	if v.kind != other.kind || v.text != other.text || len(v.items) != len(other.items) {
		return false
	}
	for i, item := range v.items {
		j := i
		if v.kind == mapping {
			j = other.index(v.keys[i])
		}
		if j < 0 || !item.equal(other.items[j]) {
			return false
		}
	}
	return true
}
