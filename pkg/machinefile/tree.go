package machinefile

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"mctl/pkg/model"

	"gopkg.in/yaml.v3"
)

// A treeBuilder turns the parser's nodes into ours, within the limits.
type treeBuilder struct {
	*report
	file    string
	open    []*yaml.Node // the collections that enclose the current node
	alias   *yaml.Node   // the outermost alias being expanded
	nodes   int
	text    model.Size
	stopped bool // a limit was reached
	badKey  bool // a key has an invisible character, so the structure may not be the intended one
}

func buildTree(r *report, file string, root *yaml.Node) (*node, bool) {
	b := treeBuilder{report: r, file: file}
	tree := b.build(root, nil, "")
	return tree, !b.stopped && !b.badKey
}

func (b *treeBuilder) position(y *yaml.Node) position { return position{b.file, y.Line, y.Column} }

func (b *treeBuilder) stop(y *yaml.Node, message string) {
	if b.alias != nil {
		y = b.alias
	}
	b.addf(&place{position: b.position(y)}, "%s", message)
	b.stopped = true
}

// withinLimits counts y against the limits.
func (b *treeBuilder) withinLimits(y *yaml.Node) bool {
	b.nodes++
	b.text += model.Size(len(y.Value))
	switch {
	case b.stopped:
	case b.nodes > maxNodes:
		b.stop(y, "more than the limit of 100,000 nodes, with aliases expanded")
	case b.text > maxText:
		b.stop(y, tooMuchText)
	case y.Kind == yaml.ScalarNode:
	case slices.Contains(b.open, y):
		b.stop(y, "this alias refers to a value that contains it")
	case len(b.open) >= maxDepth:
		b.stop(y, tooDeep)
	}
	return !b.stopped
}

func (b *treeBuilder) build(y *yaml.Node, parent *place, step string) *node {
	if y.Kind == yaml.AliasNode {
		if b.alias == nil {
			b.alias = y
			defer func() { b.alias = nil }()
		}
		y = y.Alias
	}
	n := &node{place: place{b.position(y), parent, step}, kind: brokenNode}
	if !b.withinLimits(y) {
		return n
	}
	if y.Tag == "!!binary" {
		b.addf(&n.place, `the tag "!!binary" is not supported; give the base64 as text, in cloud-config with "encoding: b64"`)
		return n
	}
	if y.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!seq", "!!map"}, y.Tag) {
		b.addf(&n.place, "the tag %s is not supported; values that need Ansible's tags belong in group_vars/ or host_vars/", quote(y.Tag))
		return n
	}
	if y.Kind == yaml.ScalarNode {
		b.scalar(n, y)
		return n
	}
	b.open = append(b.open, y)
	if y.Kind == yaml.SequenceNode {
		n.kind = listNode
		for i := 0; i < len(y.Content) && !b.stopped; i++ {
			n.items = append(n.items, b.build(y.Content[i], &n.place, "["+strconv.Itoa(i)+"]"))
		}
	} else {
		b.mapping(n, y)
	}
	b.open = b.open[:len(b.open)-1]
	return n
}

func (b *treeBuilder) scalar(n *node, y *yaml.Node) {
	n.text, n.quoted = y.Value, y.Style != 0
	switch {
	case n.quoted:
		n.kind = scalarNode
	case isNull(n.text):
		n.kind = nullNode
	case b.checkTypography(&n.place, n.text):
		n.kind = scalarNode
	}
}

// checkTypography refuses unquoted text with invisible spaces or typographic quotes, as pasted
// from a word processor or a web page. YAML would read them as part of the value.
func (b *treeBuilder) checkTypography(at *place, text string) bool {
	for _, r := range text {
		if isInvisibleSpace(r) {
			b.addf(at, "%s, or put quotes around text that is meant to have it", invisibleSpaceMessage(r))
			return false
		}
	}
	if first, _ := utf8.DecodeRuneInString(text); isSmartQuote(first) {
		b.addf(at, smartQuoteMessage)
		return false
	}
	return true
}

func (b *treeBuilder) mapping(n *node, y *yaml.Node) {
	n.kind = mapNode
	lines := map[string]int{}
	var inherited []entry
	for i := 0; i+1 < len(y.Content) && !b.stopped; i += 2 {
		key, value := y.Content[i], y.Content[i+1]
		at := &place{b.position(key), n.parent, n.step}
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		switch {
		case key.Kind == yaml.MappingNode && y.Style&yaml.FlowStyle != 0:
			b.addf(&n.place, jinjaMessage)
			n.kind, n.entries = brokenNode, nil
			return
		case key.Kind != yaml.ScalarNode:
			b.addf(at, "a key must be text, not a list or a map")
		case !b.withinLimits(key):
		case key.Tag == "!!merge":
			inherited = append(inherited, b.inherit(n, value)...)
		case key.Style == 0 && !b.checkTypography(at, key.Value):
			b.badKey = true
		case lines[key.Value] != 0:
			b.addf(at, "duplicate key %s; it is first set on line %d", quote(key.Value), lines[key.Value])
		default:
			lines[key.Value] = at.line
			e := entry{key.Value, at, b.build(value, &n.place, key.Value)}
			// {count:3} is one key without a value.
			if name, _, found := strings.Cut(e.key, ":"); found && key.Style == 0 && y.Style&yaml.FlowStyle != 0 && e.value.kind == nullNode && e.value.text == "" {
				b.addf(at, "%s in %s", noSpaceMessage, quote(e.key))
				e.key, e.value.kind = name, brokenNode
			}
			n.entries = append(n.entries, e)
		}
	}
	inherited = slices.DeleteFunc(inherited, func(e entry) bool {
		shadowed := lines[e.key] != 0
		lines[e.key] = e.at.line
		return shadowed
	})
	n.entries = append(inherited, n.entries...)
}

// inherit returns the entries that a merge key brings into n, strongest first.
func (b *treeBuilder) inherit(n *node, y *yaml.Node) []entry {
	sources := []*yaml.Node{y}
	if y.Kind == yaml.SequenceNode {
		sources = y.Content
	}
	var entries []entry
	for _, source := range sources {
		from := b.build(source, n.parent, n.step)
		if from.kind != mapNode && from.kind != brokenNode {
			b.addf(&place{b.position(source), n.parent, n.step}, "<< merges maps, as in <<: *name")
		}
		entries = append(entries, from.entries...)
	}
	return entries
}

func isNull(text string) bool {
	return slices.Contains([]string{"", "~", "null", "Null", "NULL"}, text)
}
