package machinefile

import (
	"slices"
	"strings"

	"mctl/pkg/model"
)

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mapNode
	brokenNode // already reported, and passed over in silence from here on
)

// A node is a YAML value with its aliases and merge keys resolved. Scalars
// keep their text: what it means depends on the key that reads it.
type node struct {
	place
	kind    nodeKind
	text    string
	quoted  bool
	items   []*node
	entries []entry
}

type entry struct {
	key   string
	at    *place // the key's position, and the path of the map it is in
	value *node
}

// own returns the key's position with the entry's own path.
func (e entry) own() *place { return &place{e.at.position, e.value.parent, e.value.step} }

// get returns the value of a key, or nil if it is absent or null. n may be nil.
func (n *node) get(key string) *node {
	if n == nil {
		return nil
	}
	for _, e := range n.entries {
		if e.key == key && e.value.kind != nullNode {
			return e.value
		}
	}
	return nil
}

// at returns the place of a key's value, or n's own if the key is absent.
func (n *node) at(key string) *place {
	if value := n.get(key); value != nil {
		return &value.place
	}
	return &n.place
}

// hasKey reports whether the user wrote key, even if misspelt, or wrote
// something unreadable in the map's stead. Its absence is then no news.
func (n *node) hasKey(key string) bool {
	if n == nil || n.kind == nullNode {
		return false
	}
	return n.kind != mapNode || n.get(key) != nil || slices.ContainsFunc(n.entries, func(e entry) bool {
		return e.key != key && !strings.HasPrefix(e.key, extensionPrefix) && intendedKey(e.key, []string{key}) != ""
	})
}

// isMalformed reports whether key was attempted but holds no readable map.
func (n *node) isMalformed(key string) bool {
	value := n.get(key)
	return n.hasKey(key) && (value == nil || value.kind != mapNode)
}

// weigh counts the nodes and the text in and under n.
func (n *node) weigh() (nodes int, text model.Size) {
	nodes, text = 1, model.Size(len(n.text))
	add := func(child *node) {
		childNodes, childText := child.weigh()
		nodes, text = nodes+childNodes, text+childText
	}
	for _, item := range n.items {
		add(item)
	}
	for _, e := range n.entries {
		add(e.value)
		text += model.Size(len(e.key))
	}
	return nodes, text
}

// merge lays over on base, changing neither: maps merge and the rest is
// replaced. A key with nothing after it leaves a map as it is.
func merge(base, over *node) *node {
	if base == nil || base.kind != mapNode {
		return over
	}
	if over.kind == nullNode && over.text == "" {
		return base
	}
	if over.kind != mapNode {
		return over
	}
	merged := &node{place: over.place, kind: mapNode, entries: slices.Clone(base.entries)}
	index := make(map[string]int, len(base.entries))
	for i, e := range base.entries {
		index[e.key] = i
	}
	for _, e := range over.entries {
		if i, ok := index[e.key]; ok {
			merged.entries[i].value = merge(base.entries[i].value, e.value)
		} else {
			merged.entries = append(merged.entries, e)
		}
	}
	return merged
}
