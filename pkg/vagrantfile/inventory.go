package vagrantfile

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"mctl/pkg/machinefile"
)

// readInventory adds inventory_path to a step's settings. An inventory that was written for
// Vagrant says how to reach Vagrant's machines, so it cannot be used as it is: its
// hosts' names, groups and variables are copied instead.
func (c *converter) readInventory(m *machine, ansible, path *value, local bool) {
	dir, files := inventoryFiles(c.absolute(path.text))
	inv := inventory{converter: c, own: m, local: local, at: path.at, groups: newMap(path.at), hostVars: newMap(path.at), known: map[string]*machine{}}
	connects, understood := false, true
	for _, file := range files {
		content, _ := os.ReadFile(file)
		connects = connects || slices.ContainsFunc(regexp.MustCompile(`ansible_\w+`).FindAllString(string(content), -1), connectionVariable.MatchString)
		text := machinefile.Escape(strings.ToValidUTF8(string(content), ""))
		var node yaml.Node
		switch {
		case regexp.MustCompile(`\A#!|(?m)^plugin:|!vault`).MatchString(text):
			understood = false
		case !regexp.MustCompile(`(?m)^(---|\{|[\w-]+:\s*$)`).MatchString(text):
			inv.readINI(text)
		case yaml.Unmarshal([]byte(text), &node) == nil && len(node.Content) > 0:
			inv.readYAML(fromYAML(node.Content[0]).cloneAt(path.at))
		}
	}
	shown := c.hostPath(path)
	switch {
	case len(files) == 0:
		c.note(path.at, "the inventory %s does not exist, so Ansible has only the lab's", shown)
	case !understood && (connects || local):
		c.stop(path.at, "the inventory %s is left out, since it would override how mctl connects; copy its groups and variables", shown)
	case !understood:
		c.note(path.at, "the inventory %s is now read beside mctl's own, and should call the machines by their names", shown)
		fallthrough
	case !connects && !inv.hasOtherHosts:
		ansible.set("inventories", newList(shown))
		return
	default:
		c.note(path.at, "the inventory %s would override how mctl connects, so its groups and variables are copied here instead", shown)
		c.readGroups(inv.groups)
		c.readHostVars(inv.hostVars)
	}
	// The folder is named as the inventory is, so that a relative path stays one.
	if dir == c.absolute(path.text) {
		dir = path.text
	} else {
		dir = filepath.Dir(path.text)
	}
	ansible.set("vars_from", c.variablesIn(dir, path.at))
}

// variablesIn returns a list of the folder, if it has variables that Ansible would not read unasked.
func (c *converter) variablesIn(dir string, at Place) *value {
	if full := c.absolute(dir); full == c.Dir || !exists(filepath.Join(full, "group_vars")) && !exists(filepath.Join(full, "host_vars")) {
		return nil
	}
	return newList(c.hostPath(newText(dir, at)))
}

// inventoryFiles returns the files of an inventory, which may be a folder.
func inventoryFiles(path string) (dir string, files []string) {
	entries, err := os.ReadDir(path)
	if err != nil && exists(path) {
		return filepath.Dir(path), []string{path}
	}
	for _, e := range entries {
		if !e.IsDir() && !regexp.MustCompile(`^\.|(~|\.(md|txt|rst|cfg|retry|orig|bak))$`).MatchString(e.Name()) {
			files = append(files, filepath.Join(path, e.Name()))
		}
	}
	return path, files
}

// An inventory is one that is being read, into the form of the provisioner's groups and host_vars.
type inventory struct {
	*converter
	own              *machine
	local            bool
	at               Place
	groups, hostVars *value
	known            map[string]*machine // by host
	hasOtherHosts    bool                // it has hosts that are not machines by that name
}

// add adds items to a section such as web, web:children or web:vars.
func (inv *inventory) add(section string, items ...string) {
	section = strings.Replace(section, "ungrouped", "all", 1)
	inv.groups.set(section, &value{kind: sequence, at: inv.at, items: append(inv.groups.get(section).list(), newTexts(items, inv.at).list()...)})
}

func (inv *inventory) readINI(text string) {
	section := "all"
	header := regexp.MustCompile(`^\[([^\]]+)\]\s*([#;].*)?$`)
	comment := regexp.MustCompile(`\s+#[^'"]*$`)
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		fields := words(comment.ReplaceAllString(line, ""))
		switch parts := header.FindStringSubmatch(line); {
		case len(fields) == 0 || strings.IndexAny(line, "#;") == 0:
		case parts != nil:
			section = parts[1]
			inv.add(section)
		case strings.HasSuffix(section, ":vars"):
			inv.add(section, line)
		case strings.HasSuffix(section, ":children"):
			inv.add(section, fields[0])
		default:
			vars := newMap(inv.at)
			for _, field := range fields[1:] {
				name, assigned, _ := strings.Cut(field, "=")
				vars.set(name, newText(assigned, inv.at))
			}
			inv.addHosts(section, fields[0], vars)
		}
	}
}

func (inv *inventory) readYAML(groups *value) {
	// Text gets quotes, which it loses again when it is read as in an INI file.
	typed := func(vars *value) *value {
		for _, v := range vars.fields() {
			if v.is(text) && pythonLiteral(v) != v && !strings.Contains(v.text, "'") {
				v.text = "'" + v.text + "'"
			}
		}
		return newMap(inv.at).merge(vars)
	}
	for name, g := range groups.fields() {
		inv.add(name)
		for pattern, vars := range g.get("hosts").fields() {
			inv.addHosts(name, pattern, typed(vars))
		}
		if vars := g.get("vars"); vars.is(mapping) {
			inv.groups.set(name+":vars", typed(vars))
		}
		for child := range g.get("children").fields() {
			inv.add(name+":children", child)
		}
		inv.readYAML(g.get("children"))
	}
}

func (inv *inventory) addHosts(group, pattern string, vars *value) {
	for _, host := range expandRange(pattern) {
		m := cmp.Or(inv.known[host], inv.machineAt(host, vars, inv.own, inv.local))
		inv.hasOtherHosts = inv.hasOtherHosts || m == nil || m.name != host
		usable := host == safeName(host, "host") && host != "127.0.0.1"
		switch {
		case m == nil:
			inv.note(inv.at, "the inventory's host %s is left out, since no machine has that name or address", host)
			continue
		case host == m.original || host == m.spec.get("inventory_name").String():
		case usable && m.spec.get("inventory_name") == nil && !inv.nameTaken(host):
			m.spec.set("inventory_name", newText(host, inv.at))
		default:
			inv.note(inv.at, "the inventory's host %s is now called %s", host, m.name)
			if usable { // a group with the old name keeps the plays and limits that use it working
				inv.add(host, m.original)
			}
		}
		inv.known[host] = m
		inv.add(group, m.original)
		inv.hostVars.set(m.original, cmp.Or(inv.hostVars.get(m.original), newMap(inv.at)).merge(vars))
	}
}

// machineAt returns the machine that an inventory means by a host.
func (c *converter) machineAt(host string, vars *value, own *machine, local bool) *machine {
	if m := c.byName[host]; m != nil {
		return m
	}
	address, _, _ := strings.Cut(cmp.Or(vars.get("ansible_host").String(), vars.get("ansible_ssh_host").String(), host), ":")
	for _, m := range c.machines {
		hasAddress := slices.ContainsFunc(m.spec.get("networks").list(), func(nic *value) bool { return nic.get("ip").String() == address })
		if hostname := m.spec.get("hostname").String(); hasAddress || hostname == host || hostname == address || m.spec.get("inventory_name").String() == host {
			return m
		}
	}
	isHere := address == "localhost" || address == "127.0.0.1"
	direct := vars.get("ansible_connection").String() == "local"
	if local && (isHere || direct) || len(c.machines) == 1 && isHere && !direct && host != "localhost" {
		return own
	}
	return nil
}
