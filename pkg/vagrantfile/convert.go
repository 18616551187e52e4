package vagrantfile

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A converter translates one run of a Vagrantfile.
type converter struct {
	Options
	lab     *recordedLab
	sources sources
	notes   map[string]*Note
	doc     *value // the machinefile

	machines  []*machine
	byName    map[string]*machine // by the name in the Vagrantfile
	entries   []*entry
	libvirt   *value
	networks  []*network
	ports     []hostPort
	groups    []*group
	folders   []*value            // synced folders that Vagrant would create
	secrets   []string            // names of variables
	diskFiles map[string]*machine // who first named each
}

// A machine is one of the Vagrantfile's machines, while it is being translated.
type machine struct {
	name, original string
	at             Place
	calls          []call
	settings       *value // what was assigned, by path, until it is translated
	spec           *value // its keys in the machinefile
	vars           *value
	box            string // as the Vagrantfile names it
	usesLibvirt    bool
	usesVirtualBox bool
	// guestPaths says where on the host the guest's copies came from.
	guestPaths []struct{ guest, host string }
}

func convert(o Options, lab *recordedLab, sources sources) *converter {
	c := &converter{Options: o, lab: lab, sources: sources, notes: map[string]*Note{}, byName: map[string]*machine{}, diskFiles: map[string]*machine{}, libvirt: newMap(lab.At)}
	for _, recorded := range lab.Machines {
		m := &machine{original: recorded.Name, at: recorded.At, calls: slices.Clone(recorded.Calls), spec: newMap(recorded.At), vars: newMap(recorded.At)}
		c.machines = append(c.machines, m)
		c.byName[m.original] = m
		c.readDefinition(m, recorded.Options.cloneAt(m.at))
	}
	c.nameMachines()
	provider, _ := c.LookupEnv("VAGRANT_DEFAULT_PROVIDER")
	libvirtOnly := regexp.MustCompile(`VAGRANT_DEFAULT_PROVIDER.*=.*libvirt|libvirt__`).MatchString(c.files[c.File])
	for _, m := range c.machines {
		m.collectSettings()
		m.usesLibvirt = m.usesLibvirt || provider == "libvirt" || libvirtOnly
		c.readImage(m)
		c.readHostname(m)
		c.readHardware(m)
		c.readSSH(m)
		c.readPorts(m)
		c.readSyncs(m)
	}
	c.readNetworks()
	steps, hooks := c.readSteps(), c.readHooks()
	for _, m := range c.machines {
		c.noteUnread(m)
	}
	c.separateGroupsFromMachines()
	c.buildEntries()
	c.keepBootOrder()
	c.doc = newMap(lab.At).
		set("libvirt", c.libvirt.orNil()).
		set("defaults", c.factorDefaults()).
		set("networks", c.networksValue()).
		set("machines", c.machinesValue()).
		set("groups", c.groupsValue()).
		set("provision", c.stepsValue(steps)).
		set("hooks", c.hooksValue(hooks))
	for v := range c.doc.all() {
		if strings.Contains(v.text, ".vagrant/machines") {
			c.stop(v.at, "this uses a file under .vagrant/machines, which mctl does not write; `mctl ssh-config` shows where the keys are")
		}
	}
	return c
}

// takeCalls removes the calls of some methods from the machine, and returns them.
func (m *machine) takeCalls(paths ...string) (taken []call) {
	m.calls = slices.DeleteFunc(m.calls, func(c call) bool {
		found := slices.Contains(paths, c.Path)
		if found {
			taken = append(taken, c)
		}
		return found
	})
	return taken
}

// collectSettings lets the last assignment win, which is Vagrant's rule.
func (m *machine) collectSettings() {
	for _, block := range m.takeCalls("vm.provider") {
		m.usesLibvirt = m.usesLibvirt || block.arg(0).String() == "libvirt"
		m.usesVirtualBox = m.usesVirtualBox || block.arg(0).String() == "virtualbox"
	}
	m.settings = newMap(m.at)
	// VirtualBox's memory= and cpus= are short for customize, and the last of either kind wins.
	for i, c := range m.calls {
		if size, found := strings.CutPrefix(c.Path, virtualBox); found && (size == "memory=" || size == "cpus=") && c.arg(0).isScalar() {
			words := newTexts([]string{"modifyvm", "--" + strings.TrimSuffix(size, "=")}, c.At)
			m.calls[i].Path, m.calls[i].Args = virtualBox+"customize", []*value{newList(words, c.arg(0))}
		}
	}
	m.calls = slices.DeleteFunc(m.calls, func(c call) bool {
		if !strings.HasSuffix(c.Path, "=") {
			return false
		}
		if c.Path == "vm.host_name=" {
			c.Path = "vm.hostname="
		}
		m.settings.assign(c)
		return true
	})
}

// noteUnread lists what no reader has taken. A plugin's settings, and
// VirtualBox's, are many and of no use here, so they share a note.
func (c *converter) noteUnread(m *machine) {
	for _, unread := range m.calls {
		m.settings.set(unread.Path, newBool(true, unread.At))
	}
	unread := newMap(m.at)
	for key, v := range m.settings.fields() {
		switch section, inner, _ := strings.Cut(key, "."); section {
		case "vm", "ssh", "vagrant", "trigger":
			unread.set(key, v)
		case "provider":
			if provider, _, _ := strings.Cut(inner, "."); provider == "libvirt" {
				unread.set(inner, v)
			} else {
				c.aside(v.at, "this setting is for %s alone, and is left out", provider)
			}
		case "hostmanager", "hostsupdater", "hosts", "goodhosts":
			c.note(v.at, "config.%s is left out: mctl lists the lab in each guest's /etc/hosts, without aliases, and leaves the host's alone", section)
		case "vbguest":
			c.aside(v.at, "config.%s is not needed", section)
		default:
			c.note(v.at, "config.%s has no equivalent", section)
		}
	}
	if prefix := unread.take("libvirt.default_prefix"); prefix != nil {
		c.note(prefix.at, "libvirt.default_prefix is left out: "+newDomainNames)
	}
	c.noteUnneeded(unread, "", "vm.box_check_update", "vagrant.plugins", "vm.usable_port_range", "vm.base_mac",
		"libvirt.random_hostname", "libvirt.title", "libvirt.nic_adapter_count")
	c.noteUnsupported(unread, "")
}

// absolute resolves a path as Vagrant does.
func (c *converter) absolute(path string) string {
	if home, _ := c.LookupEnv("HOME"); path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(c.File), path)
}

// hostPath rewrites a path relative to the project or the home folder, so that it works for other users too.
func (c *converter) hostPath(v *value) *value {
	if v.String() == "" {
		return nil
	}
	path := c.absolute(v.text)
	home, _ := c.LookupEnv("HOME")
	inProject := !filepath.IsAbs(v.text) && !strings.HasPrefix(v.text, "~") || within(c.checkout(home), path)
	if relative, err := filepath.Rel(c.Dir, path); err == nil && inProject {
		path = relative
	} else if len(home) > 1 && within(home, path) {
		path = "~" + strings.TrimPrefix(path, filepath.Clean(home))
	}
	return newText(path, v.at)
}

// checkout returns the folder that a colleague has too: the Vagrantfile's repository, or else its own folder.
func (c *converter) checkout(home string) string {
	for dir := filepath.Dir(c.File); dir != filepath.Clean(home) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, ".git")) {
			return dir
		}
	}
	return filepath.Dir(c.File)
}

func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// unique returns name, or name with the first number that makes it free.
func unique(name, separator string, taken func(string) bool) string {
	candidate := name
	for n := 2; taken(candidate); n++ {
		candidate = name + separator + strconv.Itoa(n)
	}
	return candidate
}
