package vagrantfile

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/kballard/go-shellquote"
)

// A provisioner is one of a machine's, with all that overrides it merged in.
type provisioner struct {
	name, kind string
	scope      int64
	options    *value
}

// provisioners returns a machine's provisioners in the order that Vagrant runs them. One that
// has the name of a provisioner in an outer block is merged over it, and runs at its own
// position unless it sets preserve_order.
func (c *converter) provisioners(m *machine) []provisioner {
	var list []provisioner
	for _, declared := range m.takeCalls("vm.provision") {
		p := provisioner{kind: declared.arg(0).String(), scope: declared.Scope, options: declared.options()}
		if kind := p.options.take("type"); kind != nil {
			p.name, p.kind = p.kind, kind.text
		}
		keepsPlace := p.options.take("preserve_order").isTrue()
		i := slices.IndexFunc(list, func(old provisioner) bool { return p.name != "" && old.name == p.name })
		if i >= 0 {
			p.options = newMap(p.options.at).merge(list[i].options).merge(p.options)
			if keepsPlace || list[i].scope == p.scope {
				list[i] = p
				continue
			}
			list = slices.Delete(list, i, i+1)
		}
		list = append(list, p)
	}
	return c.applyBeforeAndAfter(list)
}

func (c *converter) applyBeforeAndAfter(list []provisioner) []provisioner {
	for _, p := range slices.Clone(list) {
		for offset, key := range []string{"before", "after"} {
			anchor := p.options.take(key)
			if anchor == nil {
				continue
			}
			others := slices.DeleteFunc(slices.Clone(list), func(other provisioner) bool { return other.options == p.options })
			switch i := slices.IndexFunc(others, func(other provisioner) bool { return other.name == anchor.text }); {
			case i >= 0:
				list = slices.Insert(others, i+offset, p)
			case anchor.text == "all":
				list = slices.Insert(others, offset*len(others), p)
			default:
				c.note(anchor.at, "%s: %s has no equivalent, so the step runs once, where it stands", key, anchor)
			}
		}
	}
	return list
}

// readProvisioner returns nil for one that makes no step.
func (c *converter) readProvisioner(m *machine, p provisioner) *step {
	at := p.options.at
	s := &step{spec: newMap(at), name: cmp.Or(p.name, p.options.take("name").String()), machines: []*machine{m}}
	p.options.take("name")
	if run := p.options.take("run").asText(); run.String() != "once" {
		s.spec.set("run", run)
	}
	var action *value
	switch p.kind {
	case "shell":
		s.kind, action = "shell", c.readShell(p.options)
	case "reload": // the plugin vagrant-reload
		s.kind, action = "shell", newMap(at).set("reboot", newBool(true, at))
	case "file":
		s.kind, action = "file", c.readFile(m, p.options)
	case "ansible", "ansible_local":
		if p.kind == "ansible_local" && c.mustStayInGuest(m, p.options) {
			s.kind, action = "shell", c.ansibleInGuest(m, p.options)
		} else {
			s.kind, action = "ansible", c.readAnsible(s, p)
		}
	case "hosts", "hostmanager":
		c.aside(at, "the provisioner %s is not needed: mctl lists the lab in each guest's /etc/hosts, though no further names", p.kind)
		return nil
	default:
		c.stop(at, "the provisioner %s has no equivalent: do its work in a shell or Ansible step", p.kind)
		return nil
	}
	c.noteUnsupported(p.options, p.kind+".")
	if action == nil {
		return nil
	}
	s.spec.set(s.kind, action)
	return s
}

const rebootCommand = `(sudo +)?(/usr)?(/s?bin/)?(reboot( +now| +-+\w+)*|shutdown( +now)? +-r( +now| +\+?\d+)?|systemctl +reboot|init +6)[ \t\r]*`

func (c *converter) readShell(options *value) *value {
	shell := newMap(options.at)
	inline, script := options.take("inline").asText(), options.take("path").asText()
	if regexp.MustCompile(`(?m)(^|[;&|]|\bthen)\s*` + rebootCommand + `($|[;&#])`).MatchString(c.textOf(newList(inline, script))) {
		options.set("reboot", newBool(true, options.at))
	}
	if regexp.MustCompile(`^\s*` + rebootCommand + `[&;]?\s*$`).MatchString(inline.String()) {
		inline = nil
	}
	switch {
	case strings.Contains(script.String(), "://"):
		c.note(script.at, "the script is now downloaded by the guest, which needs curl")
		shell.set("inline", newText("set -e\nscript=$(mktemp)\ncurl -fsSL -o \"$script\" "+shellescape.Quote(script.text)+"\nchmod +x \"$script\"\n\"$script\" \"$@\"\n", script.at))
	case script != nil:
		shell.set("path", c.hostPath(script))
	case strings.TrimSpace(inline.String()) != "":
		shell.set("inline", newText(dedentScript(inline.text), inline.at))
	}
	args, env := c.shellArgs(options.take("args")), newMap(options.at)
	for name, v := range options.take("env").fields() {
		env.set(name, newText(v.text, v.at))
	}
	for v := range newList(args, env).all() {
		if strings.ContainsAny(v.text, "$`") {
			c.note(v.at, "args and env are passed as they are, where Vagrant let the guest's shell expand $ and ` in them")
		}
	}
	privileged := options.take("privileged").ifFalse()
	if len(shell.items) > 0 {
		shell.set("args", args).set("env", env.orNil()).set("privileged", privileged)
	}
	if reset := options.take("reset"); reset.isTrue() {
		c.note(reset.at, "shell.reset has no equivalent: shell steps share one login until a reboot or an Ansible step")
	}
	c.noteUnneeded(options, "shell.", "keep_color", "upload_path", "binary")
	shell.set("reboot", options.take("reboot").ifTrue())
	if shell.orNil() == nil {
		c.note(options.at, "a shell provisioner without a script is left out")
	}
	return shell.orNil()
}

// shellArgs splits text, which Vagrant hands to a shell, into its words.
func (c *converter) shellArgs(args *value) *value {
	if args.isScalar() {
		return newTexts(words(args.text), args.at)
	}
	if !args.is(sequence) {
		return nil
	}
	var texts []string
	for _, arg := range args.items {
		if arg.is(sequence) || arg.is(mapping) {
			c.note(arg.at, "a list or map among a script's args is now written as YAML, not as Ruby")
			texts = append(texts, flow(arg))
		} else {
			texts = append(texts, arg.text)
		}
	}
	return newTexts(texts, args.at)
}

func words(line string) []string {
	split, err := shellquote.Split(line)
	if err != nil {
		return strings.Fields(line)
	}
	return split
}

// dedentScript removes the indentation that a script has inside the Ruby code. It keeps the
// indentation if that may be part of a here-document or a quoted string, or if removing it
// would turn an indented #! line into a shebang.
func dedentScript(script string) string {
	lines := strings.Split(strings.TrimRight(script, " \t\r\n"), "\n")
	for len(lines) > 1 && strings.TrimSpace(lines[0]) == "" && !strings.HasPrefix(strings.TrimSpace(lines[1]), "#!") {
		lines = lines[1:]
	}
	if len(lines) == 1 {
		return strings.TrimSpace(lines[0])
	}
	margin := lines[0][:len(lines[0])-len(strings.TrimLeft(lines[0], " \t"))]
	safe := true
	for i, line := range lines {
		lines[i] = strings.TrimSuffix(line, "\r")
		code := strings.TrimSpace(line)
		for code != "" && !strings.HasPrefix(line, margin) {
			margin = margin[:len(margin)-1]
		}
		_, err := shellquote.Split(strings.TrimSuffix(code, `\`))
		safe = safe && (strings.HasPrefix(code, "#") || err == nil && !strings.Contains(code, "<<"))
	}
	if safe && (margin == "" || !strings.HasPrefix(strings.TrimSpace(lines[0]), "#!")) {
		for i, line := range lines {
			if trimmed := strings.TrimRight(line, " \t"); !strings.HasSuffix(trimmed, `\`) {
				line = trimmed
			}
			lines[i] = strings.TrimPrefix(line, margin)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func (c *converter) readFile(m *machine, options *value) *value {
	source, destination := options.take("source").asText(), options.take("destination").asText()
	if source == nil || destination == nil {
		c.note(options.at, "a file provisioner without source and destination is left out")
		return nil
	}
	user, to := m.spec.get("ssh").get("user").String(), destination.text
	for _, home := range []string{"~", "~" + user, "$HOME", "${HOME}"} {
		if rest, found := strings.CutPrefix(to+"/", home+"/"); found {
			to = cmp.Or(strings.TrimSuffix(rest, "/"), "./")
		}
	}
	if strings.HasSuffix(source.text, ".") && to != "/" { // the folder's contents
		to = strings.TrimSuffix(to, "/")
	}
	guestPath := to
	if strings.HasSuffix(to, "/") {
		guestPath += path.Base(source.text)
	}
	if !path.IsAbs(guestPath) {
		guestPath = path.Join("/home", user, guestPath)
	}
	if path.Clean(guestPath) == path.Join("/home", user, ".ssh/authorized_keys") {
		c.stop(destination.at, "this replaces authorized_keys, and so locks mctl out: add to that file in a shell step")
	}
	m.noteGuestPath(path.Clean(guestPath), c.absolute(source.text))
	return newMap(options.at).set("from", c.hostPath(source)).set("to", newText(to, destination.at)).set("privileged", newBool(false, options.at))
}
