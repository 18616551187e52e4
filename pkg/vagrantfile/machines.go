package vagrantfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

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

// passwordLogin finds a project that logs in to its guests with a password, or turns that on in a
// way that mctl's own line in sshd_config could overrule.
const passwordLogin = `\bsshpass +-|--ask-pass\b|\b(ssh-copy-id|ansible_(ssh_)?pass(word)?)\b|PasswordAuthentication\s+yes`

func (c *converter) readSSH(m *machine) {
	// The user is written out, so that it stays when a cloud image replaces the box.
	ssh := newMap(m.at).set("user", cmp.Or(m.settings.take("ssh.username").asText(), newText("vagrant", m.at)))
	for _, key := range m.settings.take("ssh.private_key_path").list() {
		switch {
		case strings.Contains(key.text, "insecure_private_key"):
			c.aside(key.at, "Vagrant's insecure key need not be named")
		case ssh.get("private_key") != nil:
			c.note(key.at, "only the first of ssh.private_key_path is kept")
		default:
			c.note(key.at, "ssh.private_key_path only opens the box the first time; after that each machine has a key of its own")
			ssh.set("private_key", c.hostPath(key))
		}
	}
	if m.settings.get("ssh.password") != nil || c.mentions(passwordLogin) {
		ssh.set("password_login", newBool(true, m.at))
		c.note(m.at, "ssh.password_login is set, since the project logs in with passwords; every user of this host can try them")
	}
	m.spec.set("ssh", ssh.set("forward_agent", m.settings.take("ssh.forward_agent").ifTrue()))
	if insert := m.settings.take("ssh.insert_key"); insert.isFalse() {
		c.note(insert.at, "ssh.insert_key = false is left out: each machine gets a key of its own, and Vagrant's shared key stops working")
	}
	c.noteConnectionSettings(m.settings, "", "ssh.host", "ssh.port", "ssh.guest_port", "ssh.password",
		"ssh.proxy_command", "ssh.verify_host_key", "ssh.keys_only")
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
