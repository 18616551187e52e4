package vagrantfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// separateGroupsFromMachines resolves the names that a machine and a group share,
// which Ansible only warns of and mctl refuses. A play finds the machine by that
// name whichever of the two keeps it.
func (c *converter) separateGroupsFromMachines() {
	for _, m := range c.machines {
		i := slices.IndexFunc(c.groups, func(g *group) bool { return g.name == m.name })
		if i < 0 {
			continue
		}
		g := c.groups[i]
		if len(g.children) > 0 || !sameMachines(g.hosts, []*machine{m}) || c.projectUsesGroup(g.name) {
			m.name = unique(g.name+"-vm", "", func(name string) bool { return c.nameTaken(name) || c.isGroup(name) })
			c.note(m.at, "the machine %s is now called %s, also in Ansible, since a group has its name; its hostname stays", g.name, m.name)
			continue
		}
		c.note(g.at, "the group %s is left out, since its only machine has that name and stands for it", g.name)
		c.groups, m.vars = slices.Delete(c.groups, i, i+1), g.vars.merge(m.vars)
		for _, parent := range c.groups {
			if j := slices.Index(parent.children, g); j >= 0 {
				parent.children = slices.Delete(parent.children, j, j+1)
				parent.hosts = append(slices.DeleteFunc(parent.hosts, func(other *machine) bool { return other == m }), m)
			}
		}
	}
}

// projectUsesGroup reports whether the project's Ansible files need a name to be
// a group's.
func (c *converter) projectUsesGroup(name string) (uses bool) {
	root, budget := filepath.Dir(c.File), 5000
	mention := regexp.MustCompile(strings.ReplaceAll(`groups(\.NAME\b|\[\s*['"]NAME['"])|['"]NAME['"]\s+(not\s+)?in\s+group_names`, "NAME", regexp.QuoteMeta(name)))
	_ = filepath.WalkDir(root, func(path string, e fs.DirEntry, _ error) error {
		ext := filepath.Ext(path)
		switch budget--; {
		case uses || budget < 0 || e == nil:
			return fs.SkipAll
		case e.IsDir() && path != root && strings.HasPrefix(e.Name(), "."):
			return fs.SkipDir
		case filepath.Base(filepath.Dir(path)) == "group_vars" && (e.Name() == name || e.Name() == name+ext):
			uses = true
		case e.Type().IsRegular() && slices.Contains([]string{".yml", ".yaml", ".j2"}, ext):
			content, _ := os.ReadFile(path)
			uses = mention.Match(content)
		}
		return nil
	})
	return uses
}
