package vagrantfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// noImage is the placeholder for a machine whose Vagrantfile gives no usable image.
const noImage = "choose-an-image"

// safeName makes a name of a machine, a group or a network that mctl allows.
func safeName(name, fallback string) string {
	name = regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "-")
	name = cmp.Or(strings.Trim(name[:min(len(name), 60)], "-."), fallback)
	if slices.Contains([]string{"all", "ungrouped", "localhost"}, strings.ToLower(name)) {
		return name + "-" + fallback
	}
	return name
}

func (c *converter) nameTaken(name string) bool {
	return slices.ContainsFunc(c.machines, func(m *machine) bool { return strings.EqualFold(m.name, name) })
}

// nameMachines keeps every name that mctl allows, and gives the other machines names that are free.
func (c *converter) nameMachines() {
	for _, m := range c.machines {
		if safeName(m.original, "vm") == m.original && !c.nameTaken(m.original) {
			m.name = m.original
		}
	}
	for _, m := range c.machines {
		if m.name == "" {
			m.name = unique(safeName(m.original, "vm"), "-", c.nameTaken)
			c.note(m.at, "the machine %q is now called %s, since mctl does not allow that name", m.original, m.name)
		}
	}
}

func (c *converter) readDefinition(m *machine, options *value) {
	primary := options.take("primary").ifTrue()
	if primary != nil && slices.ContainsFunc(c.machines, func(other *machine) bool { return other.spec.get("primary") != nil }) {
		c.note(m.at, "only the first primary machine stays primary")
		primary = nil
	}
	m.spec.set("primary", primary).set("autostart", options.take("autostart").ifFalse())
	c.noteUnsupported(options, "vm.define: ")
}

func (m *machine) defaultHostname() string { return strings.ReplaceAll(m.name, "_", "-") }

func (c *converter) readHostname(m *machine) {
	wanted := m.settings.take("vm.hostname").asText()
	taken := func(name string) bool {
		return slices.ContainsFunc(c.machines, func(other *machine) bool {
			return other != m && (strings.EqualFold(other.name, name) || strings.EqualFold(other.spec.get("hostname").String(), name))
		})
	}
	if wanted != nil && taken(wanted.text) {
		c.note(wanted.at, "the hostname %s belongs to another machine, so this one's comes from its name", wanted)
		wanted = nil
	}
	if wanted == nil {
		wanted = newText(unique(safeName(m.defaultHostname(), "vm"), "-", taken), m.at)
	}
	m.spec.set("hostname", wanted).set("manage_hosts", m.settings.take("vm.allow_hosts_modification").ifFalse())
}

func (c *converter) readImage(m *machine) {
	box, version := m.settings.take("vm.box").asText(), m.settings.take("vm.box_version").asText()
	image := box
	if urls := m.settings.take("vm.box_url").list(); len(urls) > 0 && urls[0].text != "" {
		image = urls[0].asText()
		if len(urls) > 1 {
			c.note(image.at, "only the first box_url is kept")
		}
		switch url := strings.ToLower(image.text); {
		case strings.Contains(url, "virtualbox"):
			c.note(image.at, "this box seems to be for VirtualBox, and mctl needs one for libvirt or a cloud image")
		case !m.usesLibvirt && !strings.Contains(url, "libvirt"):
			c.noteProvider(image.at)
		}
	}
	switch {
	case image == nil:
		c.note(m.at, "there is no box, and mctl needs an image: replace %s", noImage)
		image, version = newText(noImage, m.at), nil
	case strings.Contains(image.text, "://"):
	case image != box || strings.IndexAny(image.text, "/.~") == 0:
		path := c.hostPath(image)
		if !strings.ContainsAny(path.text, ".~") && !strings.HasPrefix(path.text, "/") {
			path.text = "./" + path.text // or it would be a name
		}
		image = path
	case !m.usesLibvirt:
		c.noteProvider(image.at)
	}
	if constraint := strings.TrimSpace(version.String()); constraint != "" && strings.ReplaceAll(constraint, " ", "") != ">=0" {
		if strings.HasSuffix(image.text, ".box") {
			c.note(version.at, "vm.box_version is left out, since a box's file has only one version")
		} else {
			image = newText(image.text+"@"+constraint, image.at)
		}
	}
	m.spec.set("image", image)
	algorithm := m.settings.take("vm.box_download_checksum_type")
	if sum := m.settings.take("vm.box_download_checksum").asText(); sum != nil {
		m.spec.set("checksum", newText(strings.ToLower(cmp.Or(algorithm.String(), "sha256")+":"+sum.text), sum.at))
	}
	if server := m.settings.take("vm.box_server_url"); server != nil {
		c.note(server.at, "vm.box_server_url is left out: export it as VAGRANT_SERVER_URL")
	}
}

func (c *converter) noteProvider(at Place) {
	c.note(at, "the box must exist for libvirt; if it does not, use a cloud image such as debian/13")
}

func (c *converter) readSSH(m *machine) {
	// The user is written out, so that it stays when a cloud image replaces the box.
	ssh := newMap(m.at).set("user", cmp.Or(m.settings.take("ssh.username").asText(), newText("vagrant", m.at)))
	for _, key := range m.settings.take("ssh.private_key_path").list() {
		switch {
		case strings.Contains(key.text, "insecure_private_key"):
			c.note(key.at, "Vagrant's insecure key need not be named")
		case ssh.get("private_key") != nil:
			c.note(key.at, "only the first of ssh.private_key_path is kept")
		default:
			c.note(key.at, "ssh.private_key_path only opens the box the first time; after that each machine has a key of its own")
			ssh.set("private_key", c.hostPath(key))
		}
	}
	m.spec.set("ssh", ssh.set("forward_agent", m.settings.take("ssh.forward_agent").ifTrue()))
	if insert := m.settings.take("ssh.insert_key"); insert.isFalse() {
		c.note(insert.at, "ssh.insert_key = false is left out: each machine gets a key of its own, and Vagrant's shared key stops working")
	}
	c.noteConnectionSettings(m.settings, "", "ssh.host", "ssh.port", "ssh.guest_port", "ssh.password",
		"ssh.proxy_command", "ssh.verify_host_key", "ssh.keys_only")
	if communicator := m.settings.take("vm.communicator"); communicator != nil && communicator.text != "ssh" {
		c.note(communicator.at, "the communicator %s has no equivalent: mctl needs a guest with SSH and a POSIX shell", communicator)
	}
	m.spec.set("boot_timeout", duration(m.settings.take("vm.boot_timeout"))).set("halt_timeout", duration(m.settings.take("vm.graceful_halt_timeout")))
}

func (c *converter) noteConnectionSettings(settings *value, prefix string, keys ...string) {
	for _, key := range keys {
		if v := settings.take(key); v != nil {
			c.noteConnection(v.at, prefix+key)
		}
	}
}

func (c *converter) noteConnection(at Place, what string) {
	c.note(at, "%s is left out, since it would override how mctl connects", what)
}

func duration(v *value) *value {
	seconds, err := strconv.Atoi(v.String())
	if err != nil {
		return v
	}
	d := newText(v.text+"s", v.at)
	if seconds%60 == 0 {
		d.text = strconv.Itoa(seconds/60) + "m"
	}
	d.bare = v.text
	return d
}
