package machinefile

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"mctl/pkg/model"
	"mctl/pkg/yaml11"
)

// A Config is the machinefile as it is in force: with the local file merged over it, aliases and
// references replaced, and the defaults merged into each machine and each Ansible step. A count stays
// one entry, so ${machine:...} stays too.
type Config struct {
	// Hidden names the variables of the environment whose references stand in place of their values.
	Hidden []string
	root   *node
}

// Config reads the lab's files again, for showing them. Values from the environment may be
// secrets, so they are left out unless showEnv is set.
func (l *Lab) Config(lookupEnv func(string) (string, bool), showEnv bool) (Config, error) {
	files := &loader{file: l.File, lookupEnv: lookupEnv}
	if !files.parse() {
		return Config{}, files.err(l.File)
	}
	r := &configResolver{scope: scope{loader: files}, showEnv: showEnv, hidden: []string{}}
	root := r.resolveTree(withDefaults(files.root))
	slices.Sort(r.hidden)
	return Config{Hidden: slices.Compact(r.hidden), root: root}, nil
}

// withDefaults moves the defaults to where they apply, and drops the user's own keys.
func withDefaults(root *node) *node {
	defaults := root.get("defaults")
	if machines := root.get("machines"); machines != nil && defaults != nil {
		root = root.with("defaults", nil).with("machines", machines.mapValues(func(m *node) *node {
			if m.kind == nullNode {
				return defaults
			}
			return merge(defaults, m)
		}))
	}
	overDefaults := func(step *node) *node {
		if own := step.get("ansible"); own != nil {
			return step.with("ansible", merge(root.get("ansible"), own))
		}
		return step
	}
	eachOverDefaults := func(steps *node) *node {
		if steps.kind != listNode {
			steps = &node{kind: listNode, items: []*node{steps}}
		}
		return steps.mapValues(overDefaults)
	}
	for _, key := range []string{"provision", "verify"} {
		if steps := root.get(key); steps != nil {
			root = root.with(key, eachOverDefaults(steps))
		}
	}
	if scenarios := root.get("scenarios"); scenarios != nil {
		root = root.with("scenarios", scenarios.mapValues(eachOverDefaults))
	}
	for _, e := range root.entries {
		if strings.HasPrefix(e.key, extensionPrefix) {
			root = root.with(e.key, nil)
		}
	}
	return root
}

// mapValues returns a copy of a list or a map, with each of its values passed through change.
func (n *node) mapValues(change func(*node) *node) *node {
	changed := *n
	changed.items, changed.entries = slices.Clone(n.items), slices.Clone(n.entries)
	for i, item := range n.items {
		changed.items[i] = change(item)
	}
	for i, e := range n.entries {
		changed.entries[i].value = change(e.value)
	}
	return &changed
}

type configResolver struct {
	scope
	showEnv bool
	hidden  []string
}

func (r *configResolver) resolveTree(n *node) *node {
	resolved := n.mapValues(r.resolveTree)
	if resolved.text = r.resolveText(n.text); resolved.text != n.text {
		// As in variables, only one whole reference without quotes takes the type of its value.
		_, whole, _ := r.substitute(n.text)
		_, isText := inferType(resolved.text).(string)
		resolved.quoted = n.quoted || !whole || isText || resolved.text == ""
	}
	return resolved
}

// resolveText is substitute for text that is to be read again, so it keeps the escapes, and the
// references that it cannot or must not replace.
func (r *configResolver) resolveText(text string) string {
	start := nextReference(text)
	if start < 0 {
		return text
	}
	before, rest := text[:start], text[start:]
	end := closingBrace(rest)
	if end < 0 || strings.HasSuffix(before, "$") {
		return before + "${" + r.resolveText(rest[len("${"):])
	}
	shown := rest[:end+1]
	if reference := rest[len("${"):end]; !r.hide(reference) {
		if value, err := r.resolve(reference); err == nil {
			shown = Escape(value)
		}
	}
	return before + shown + r.resolveText(rest[end+1:])
}

// hide reports whether a reference has a value from the environment that is not to be shown, and notes its name.
func (r *configResolver) hide(reference string) bool {
	name, fromEnv := strings.CutPrefix(reference, "env:")
	name, _, _ = strings.Cut(name, ":")
	if value, _ := r.lookupEnv(name); !fromEnv || r.showEnv || value == "" {
		return false
	}
	r.hidden = append(r.hidden, name)
	return true
}

// Data returns the values with the types that variables have.
func (c Config) Data() model.Vars { return scope{literal: true}.vars(c.root) }

// YAML returns the values in the file's order. What has no quotes is spelt as it was typed, since
// its meaning depends on its key.
func (c Config) YAML() ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(c.root.yaml()), encoder.Close())
	return text.Bytes(), err
}

func (n *node) yaml() *yaml.Node {
	y := &yaml.Node{Kind: yaml.ScalarNode, Value: n.text}
	switch {
	case n.kind == listNode:
		y.Kind = yaml.SequenceNode
		for _, item := range n.items {
			y.Content = append(y.Content, item.yaml())
		}
	case n.kind == mapNode:
		y.Kind = yaml.MappingNode
		for _, e := range n.entries {
			y.Content = append(y.Content, (&node{kind: scalarNode, text: e.key, quoted: true}).yaml(), e.value.yaml())
		}
	case strings.Contains(n.text, "\n") && strings.TrimLeft(n.text, " \t\n") == n.text:
		y.Style = yaml.LiteralStyle
	case n.quoted && yaml11.Scalar(n.text) != n.text:
		y.Style = yaml.DoubleQuotedStyle
	}
	return y
}
