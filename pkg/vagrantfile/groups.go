package vagrantfile

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// A group is one of Ansible's. Vagrant has a set of them for each provisioner,
// and a lab has one set.
type group struct {
	name, original string
	at             Place
	hosts          []*machine
	children       []*group
	vars           *value
}

func (c *converter) groupCalled(name string) *group {
	if i := slices.IndexFunc(c.groups, func(g *group) bool { return g.original == name }); i >= 0 {
		return c.groups[i]
	}
	return nil
}

func (c *converter) isGroup(name string) bool {
	return slices.ContainsFunc(c.groups, func(g *group) bool { return g.name == name })
}

func (c *converter) declareGroup(name string, at Place) *group {
	if g := c.groupCalled(name); g != nil {
		return g
	}
	g := &group{name: name, original: name, at: at, vars: newMap(at)}
	if name != "all" {
		g.name = unique(safeName(name, "group"), "-", c.isGroup)
	}
	if g.name != name {
		c.note(at, "the group %q is now called %s, since mctl does not allow that name", name, g.name)
	}
	c.groups = append(c.groups, g)
	return g
}

func (c *converter) readGroups(groups *value) {
	for key, v := range groups.fields() {
		if !strings.HasSuffix(key, ":vars") || key == "all:vars" {
			c.declareGroup(strings.TrimSuffix(strings.TrimSuffix(key, ":children"), ":vars"), v.at)
		}
	}
	for key, v := range groups.fields() {
		members := v.strings()
		if v.is(text) && c.byName[v.text] == nil {
			members = strings.Fields(v.text)
		}
		if name, isVars := strings.CutSuffix(key, ":vars"); isVars && c.groupCalled(name) == nil {
			c.note(v.at, "%s is left out, as Vagrant leaves it out: there is no such group", key)
		} else if isVars {
			c.addVars(c.groupCalled(name).vars, inventoryVars(v, v.strings()))
		} else if name, isParent := strings.CutSuffix(key, ":children"); isParent {
			c.addChildren(c.groupCalled(name), members, v.at)
		} else {
			c.addHosts(c.groupCalled(key), members, v.at)
		}
	}
}

func (c *converter) addChildren(g *group, names []string, at Place) {
	for _, name := range names {
		if child := c.groupCalled(name); child == nil {
			c.note(at, "the group %s loses its child %s, which is not a group", g.name, name)
		} else if !slices.Contains(g.children, child) {
			g.children = append(g.children, child)
		}
	}
}

func (c *converter) addHosts(g *group, patterns []string, at Place) {
	for _, pattern := range patterns {
		for _, name := range expandRange(pattern) {
			if m := c.byName[name]; m == nil {
				c.note(at, "the group %s names %s, which is not a machine, and is left without it", g.name, name)
			} else if !slices.Contains(g.hosts, m) {
				g.hosts = append(g.hosts, m)
			}
		}
	}
}

// expandRange expands web[1:3], web[01:10:2] and db-[a:c], as an inventory does.
// A pattern of more names than any lab has stays as it is.
func expandRange(pattern string) (names []string) {
	const most = 10_000
	if !strings.Contains(pattern, "[") {
		return []string{pattern}
	}
	parts := regexp.MustCompile(`^(.*?)\[(?:(\d{1,4}):(\d{1,4})|([a-zA-Z]):([a-zA-Z]))(?::([1-9]\d?))?\](.*)$`).FindStringSubmatch(pattern)
	if parts == nil {
		return []string{pattern}
	}
	from, _ := strconv.Atoi(parts[2])
	to, _ := strconv.Atoi(parts[3])
	stride, _ := strconv.Atoi(parts[6])
	format := fmt.Sprintf("%%0%dd", len(parts[2]))
	if parts[4] != "" {
		from, to, format = int(parts[4][0]), int(parts[5][0]), "%c"
	}
	rests := expandRange(parts[7])
	if ((to-from)/max(stride, 1)+1)*len(rests) > most {
		return []string{pattern}
	}
	for i := from; i <= to; i += max(stride, 1) {
		for _, rest := range rests {
			names = append(names, parts[1]+fmt.Sprintf(format, i)+rest)
		}
	}
	return names
}

func (c *converter) readHostVars(hostVars *value) {
	for name, v := range hostVars.fields() {
		if m := c.byName[name]; m != nil {
			c.addVars(m.vars, inventoryVars(v, words(strings.Join(v.strings(), " "))))
		} else {
			c.note(v.at, "the host_vars of %s are left out, since that is not a machine", name)
		}
	}
}

func (c *converter) addVars(vars, more *value) {
	for name, v := range c.withoutConnection(more).fields() {
		if old := vars.get(name); old != nil && !old.equal(v) {
			c.note(v.at, "the variable %s differs between provisioners, and a lab has one inventory, so the last value counts", name)
		}
		vars.set(name, v)
	}
}

// inventoryVars reads a map of variables, or else lines of NAME=VALUE. Vagrant
// writes either into an INI file, where Ansible reads text as a Python literal.
func inventoryVars(v *value, lines []string) *value {
	vars := newMap(v.at).merge(v)
	for _, line := range lines {
		if name, assigned, found := strings.Cut(line, "="); found {
			vars.set(strings.TrimSpace(name), newText(strings.TrimSpace(assigned), v.at))
		}
	}
	for name, item := range vars.fields() {
		if item.is(text) {
			vars.set(name, pythonLiteral(item))
		}
	}
	return vars
}

func pythonLiteral(v *value) *value {
	s := v.text
	switch {
	case s == "True" || s == "False":
		return newBool(s == "True", v.at)
	case regexp.MustCompile(`^(0|-?[1-9]\d{0,17})$`).MatchString(s):
		return &value{kind: literal, text: s, at: v.at}
	case regexp.MustCompile(`^('[^']*'|"[^"]*")$`).MatchString(s):
		return newText(s[1:len(s)-1], v.at)
	case regexp.MustCompile(`^(\[\s*['"\d\]].*|\{\s*['"].*\})$`).MatchString(s):
		var node yaml.Node
		if yaml.Unmarshal([]byte(s), &node) == nil {
			return fromYAML(node.Content[0]).cloneAt(v.at)
		}
	}
	return v
}

func fromYAML(node *yaml.Node) *value {
	v := &value{kind: text, text: node.Value}
	switch {
	case node.Kind == yaml.MappingNode:
		v.kind = mapping
		for pair := range slices.Chunk(node.Content, 2) {
			v.set(pair[0].Value, fromYAML(pair[1]))
		}
	case node.Kind == yaml.SequenceNode:
		v.kind = sequence
		for _, item := range node.Content {
			v.items = append(v.items, fromYAML(item))
		}
	case node.Tag == "!!int" || node.Tag == "!!float" || node.Tag == "!!bool":
		v.kind = literal
	}
	return v
}

func (c *converter) groupsValue() *value {
	groups := newMap(c.lab.At)
	for _, g := range c.groups {
		v := newMap(g.at)
		counted := slices.ContainsFunc(c.entries, func(e *entry) bool { return e.name == g.name })
		if g.name != "all" {
			if !counted {
				v.set("hosts", newTexts(c.targets(g.hosts), g.at))
			}
			var children []string
			for _, child := range g.children {
				children = append(children, child.name)
			}
			v.set("children", newTexts(children, g.at))
		}
		v.set("vars", g.vars.orNil())
		if v.orNil() != nil || !counted && g.name != "all" {
			groups.set(g.name, v)
		}
	}
	return groups.orNil()
}

// separateGroupsFromMachines resolves the names that a machine and a group share,
// which Ansible only warns of and mctl refuses. A play finds the machine by that
// name whichever of the two keeps it.
func (c *converter) separateGroupsFromMachines() {
	for _, m := range c.machines {
		if c.isGroup(m.spec.get("inventory_name").String()) {
			m.spec.take("inventory_name")
		}
		staysAGroup := m.spec.get("inventory_name") != nil // as the name of such a machine does
		i := slices.IndexFunc(c.groups, func(g *group) bool { return g.name == m.name })
		if i < 0 {
			continue
		}
		g := c.groups[i]
		if len(g.children) > 0 || !sameMachines(g.hosts, []*machine{m}) || !staysAGroup && c.projectUsesGroup(g.name) {
			m.name = unique(g.name+"-vm", "", func(name string) bool { return c.nameTaken(name) || c.isGroup(name) })
			c.note(m.at, "the machine %s is now called %s, also in Ansible, since a group has its name; its hostname stays", g.name, m.name)
			continue
		}
		c.aside(g.at, "the group %s is left out, since its only machine has that name and stands for it", g.name)
		c.groups = slices.Delete(c.groups, i, i+1)
		m.vars = g.vars.merge(m.vars)
		for _, parent := range c.groups {
			if j := slices.Index(parent.children, g); j >= 0 {
				parent.children = slices.Delete(parent.children, j, j+1)
				parent.hosts = append(slices.DeleteFunc(parent.hosts, func(other *machine) bool { return other == m }), m)
			}
		}
	}
}
