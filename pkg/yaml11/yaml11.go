// Package yaml11 writes all of mctl's YAML. Ansible and cloud-init read YAML 1.1 and
// yaml.v3 writes 1.2, which disagree about which bare words are strings and about
// the form of a float. So scalars are spelled here, and the encoder only lays
// them out.
package yaml11

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"mctl/pkg/model"

	"gopkg.in/yaml.v3"
)

// Literal is a string of mctl's own, which Ansible must never template.
type Literal string

// A Mapping is a YAML mapping that keeps its order.
type Mapping []Entry

// An Entry is a key and its value, which is anything that Node takes.
type Entry struct {
	Key   string
	Value any
}

// Sorted returns a map in the order of its keys.
func Sorted(vars map[string]any) Mapping {
	m := make(Mapping, 0, len(vars))
	for _, key := range slices.Sorted(maps.Keys(vars)) {
		m = append(m, Entry{key, vars[key]})
	}
	return m
}

// Marshal returns a document.
func Marshal(m Mapping) ([]byte, error) {
	root, err := Node(m)
	if err != nil {
		return nil, err
	}
	var b bytes.Buffer
	encoder := yaml.NewEncoder(&b)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return b.Bytes(), nil
}

// Node spells the values that model.Vars holds, a Literal or a Mapping.
func Node(value any) (*yaml.Node, error) {
	switch v := value.(type) {
	case nil:
		return bare("null"), nil
	case bool:
		return bare(strconv.FormatBool(v)), nil
	case int:
		return bare(strconv.Itoa(v)), nil
	case int64:
		return bare(strconv.FormatInt(v, 10)), nil
	case float64:
		return bare(spellFloat(v)), nil
	case string:
		return stringNode(v)
	case Literal:
		return literalNode(string(v))
	case []any:
		return sequenceNode(v)
	case map[string]any:
		return mappingNode(Sorted(v))
	case model.Vars:
		return mappingNode(Sorted(v))
	case Mapping:
		return mappingNode(v)
	}
	return nil, fmt.Errorf("a value of type %T cannot be written as YAML", value)
}

func bare(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func stringNode(s string) (*yaml.Node, error) {
	if !utf8.ValidString(s) {
		return nil, fmt.Errorf("%q is not UTF-8, and YAML holds nothing else", s)
	}
	n := bare(s)
	if !isPlain(s) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n, nil
}

// literalNode tags only what could be taken for Jinja, because
// ansible-inventory prints a tagged string as an object.
func literalNode(s string) (*yaml.Node, error) {
	n, err := stringNode(s)
	if err == nil && strings.Contains(s, "{") {
		n.Tag = "!unsafe"
	}
	return n, err
}

func sequenceNode(items []any) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for i, item := range items {
		child, err := Node(item)
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
		n.Content = append(n.Content, child)
	}
	return n, nil
}

func mappingNode(m Mapping) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range m {
		key, err := stringNode(e.Key)
		if err != nil {
			return nil, err
		}
		value, err := Node(e.Value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.Key, err)
		}
		n.Content = append(n.Content, key, value)
	}
	return n, nil
}

var (
	// Words, paths, sizes, durations and IPv4 addresses.
	plain    = regexp.MustCompile(`^((\.?[A-Za-z]|\.{0,2}/)([\w./@ -]*[\w./@-])?|\.|\d+([MGT]iB|[smh])|\d+(\.\d+){3}(/\d+)?)$`)
	reserved = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|true|false|null|\.inf|\.nan)$`)
)

// isPlain is the one rule for quoting: it reports whether every version of YAML reads s as a string
// without quotes, also inside brackets.
func isPlain(s string) bool { return plain.MatchString(s) && !reserved.MatchString(s) }

// Scalar returns a string as it is written on one line of a document.
func Scalar(s string) string {
	switch {
	case isPlain(s):
		return s
	case strings.ContainsAny(s, `"\`) && !strings.ContainsFunc(s, func(r rune) bool { return r == '\'' || !unicode.IsPrint(r) }):
		return "'" + s + "'"
	}
	return strconv.Quote(s) // whose escapes are all YAML's too
}

// spellFloat always writes a point, without which YAML 1.1 reads 1e+21 as a
// string and 3 as an integer. f is finite, as every number in a machinefile is.
func spellFloat(f float64) string {
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(f, 'g', -1, 64), "e")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if scientific {
		return digits + "e" + exponent
	}
	return digits
}
