package vagrantfile

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// readInventory decides about inventory_path. An inventory that was written for
// Vagrant says how to reach Vagrant's machines, so it cannot be used as it is: its
// groups and variables are copied instead. Any other is returned.
func (c *converter) readInventory(m *machine, path *value, local bool) *value {
	if path == nil {
		return nil
	}
	dir, files := inventoryFiles(c.absolute(path.text))
	connects, onlyINI := false, true
	var lines []string
	for _, file := range files {
		content, _ := os.ReadFile(file)
		connects = connects || slices.ContainsFunc(regexp.MustCompile(`ansible_\w+`).FindAllString(string(content), -1), connectionVariable.MatchString)
		onlyINI = onlyINI && !regexp.MustCompile(`\A#!|(?m)^(---|\{|[\w-]+:\s*$|plugin:)`).Match(content)
		lines = append(append(lines, "[all]"), strings.Split(machinefile.Escape(strings.ToValidUTF8(string(content), "")), "\n")...)
	}
	shown := c.hostPath(path)
	switch {
	case len(files) == 0:
		c.note(path.at, "the inventory %s does not exist, so Ansible has only the lab's", shown)
		return nil
	case !onlyINI && (connects || local):
		c.note(path.at, "the inventory %s is left out, since it would override how mctl connects; copy its groups and variables", shown)
	case !onlyINI:
		c.note(path.at, "the inventory %s is now read beside mctl's own, and should call the machines by their names", shown)
		return shown
	default:
		ini := c.parseINI(lines, m, local, path.at)
		if !connects && !ini.hasOtherHosts {
			return shown
		}
		c.note(path.at, "the inventory %s would override how mctl connects, so its groups and variables are copied here instead", shown)
		c.readGroups(ini.groups)
		c.readHostVars(ini.hostVars)
	}
	if dir != c.Dir && hasVariables(dir) {
		c.note(path.at, "group_vars/ and host_vars/ beside %s are no longer read: move or link them beside the machinefile", shown)
	}
	return nil
}

// noteGeneratedInventory notes variables that a project has put, or linked,
// beside the inventory that Vagrant generates.
func (c *converter) noteGeneratedInventory(at Place) {
	const dir = ".vagrant/provisioners/ansible/inventory"
	if hasVariables(c.absolute(dir)) {
		c.note(at, "group_vars/ and host_vars/ in %s are no longer read: move or link them beside the machinefile", dir)
	}
}

func hasVariables(dir string) bool {
	return exists(filepath.Join(dir, "group_vars")) || exists(filepath.Join(dir, "host_vars"))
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

// An iniInventory has the form of the provisioner's groups and host_vars.
type iniInventory struct {
	groups, hostVars *value
	hasOtherHosts    bool // it has hosts that are not machines by that name
}

func (c *converter) parseINI(lines []string, own *machine, local bool, at Place) iniInventory {
	ini := iniInventory{groups: newMap(at), hostVars: newMap(at)}
	add := func(to *value, key string, items ...string) {
		to.set(key, &value{kind: sequence, at: at, items: append(to.get(key).list(), newTexts(items, at).list()...)})
	}
	section := "all"
	header := regexp.MustCompile(`^\[([^\]]+)\]\s*([#;].*)?$`)
	comment := regexp.MustCompile(`\s+#[^'"]*$`)
	known := map[string]*machine{}
	for _, line := range lines {
		line = strings.TrimSpace(line)
		fields := words(comment.ReplaceAllString(line, ""))
		switch parts := header.FindStringSubmatch(line); {
		case len(fields) == 0 || strings.IndexAny(line, "#;") == 0:
		case parts != nil:
			section = strings.Replace(parts[1], "ungrouped", "all", 1)
			add(ini.groups, section)
		case strings.HasSuffix(section, ":vars"):
			add(ini.groups, section, line)
		case strings.HasSuffix(section, ":children"):
			add(ini.groups, section, fields[0])
		default:
			vars := newMap(at)
			for _, field := range fields[1:] {
				name, assigned, _ := strings.Cut(field, "=")
				vars.set(name, newText(assigned, at))
			}
			for _, host := range expandRange(fields[0]) {
				m := cmp.Or(known[host], c.machineAt(host, vars, own, local))
				ini.hasOtherHosts = ini.hasOtherHosts || m == nil || m.name != host
				if m == nil {
					c.note(at, "the inventory's host %s is left out, since no machine has that name or address", host)
					continue
				} else if m.name != host {
					c.note(at, "the inventory's host %s is now called %s", host, m.name)
				}
				// A group with the old name keeps the plays and limits that use that name working.
				if m.original != host && host == safeName(host, "group") && net.ParseIP(host) == nil {
					add(ini.groups, host, m.original)
				}
				known[host] = m
				add(ini.groups, section, m.original)
				ini.hostVars.set(m.original, cmp.Or(ini.hostVars.get(m.original), newMap(at)).merge(vars))
			}
		}
	}
	return ini
}

// machineAt returns the machine that an inventory means by a host.
func (c *converter) machineAt(host string, vars *value, own *machine, local bool) *machine {
	if m := c.byName[host]; m != nil {
		return m
	}
	address, _, _ := strings.Cut(cmp.Or(vars.get("ansible_host").String(), vars.get("ansible_ssh_host").String(), host), ":")
	for _, m := range c.machines {
		hasAddress := slices.ContainsFunc(m.spec.get("networks").list(), func(nic *value) bool { return nic.get("ip").String() == address })
		if hostname := m.spec.get("hostname").String(); hasAddress || hostname == host || hostname == address {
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
