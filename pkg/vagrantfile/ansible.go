package vagrantfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// readAnsible returns the step's action, without the map of extra_vars and the
// limit: machines may differ in those and still share the step.
func (c *converter) readAnsible(s *step, p provisioner) *value {
	m, options := s.machines[0], p.options
	local := p.kind == "ansible_local"
	locate := (*value).asText
	if local {
		locate = m.fromGuest(options.take("provisioning_path"))
	}
	file := func(key string) *value { return c.hostPath(locate(options.take(key))) }
	ansible := newMap(options.at).set("playbook", file("playbook")).
		set("galaxy", file("galaxy_role_file")).
		set("config_file", file("config_file")).
		set("become", options.take("become", "sudo").ifTrue()).
		set("become_user", options.take("become_user", "sudo_user").asText()).
		set("force_remote_user", options.take("force_remote_user").ifFalse()).
		set("tags", commaList(options.take("tags"))).
		set("skip_tags", commaList(options.take("skip_tags"))).
		set("start_at_task", options.take("start_at_task").asText()).
		set("vault_password_file", file("vault_password_file")).
		set("ask_vault_pass", options.take("ask_vault_pass").ifTrue()).
		set("verbose", verbosity(options.take("verbose")))
	if command := options.get("playbook_command"); !local && !strings.Contains(command.String(), " ") {
		ansible.set("command", options.take("playbook_command").asText())
	}
	vars := options.take("extra_vars")
	if vars.is(text) && vars.text != "" {
		ansible.set("extra_vars", c.hostPath(locate(newText(strings.TrimPrefix(vars.text, "@"), vars.at))))
	}
	if !vars.is(mapping) {
		vars = newMap(options.at)
	}
	s.extraVars = []*value{c.withoutConnection(vars)}
	c.readGroups(options.take("groups"))
	c.readHostVars(options.take("host_vars"))
	if inventory := locate(options.take("inventory_path")); inventory != nil {
		c.readInventory(m, ansible, inventory, local)
	} else if !local {
		ansible.set("vars_from", c.variablesIn(c.absolute(".vagrant/provisioners/ansible/inventory"), options.at))
	}
	args := c.readRawArguments(s, options, local)
	c.readLimit(s, options.take("limit"), local)
	if ansible.get("inventories") != nil && s.limit != nil && !slices.Equal(s.limit, []string{"all"}) {
		// mctl's own limit knows only the lab's groups.
		args = append(args, "--limit="+strings.Join(s.limit, ","))
		s.limit = []string{"all"}
	}
	ansible.set("raw_args", newTexts(args, options.at))
	c.noteAnsibleSettings(options, p.kind+".")
	if local {
		c.note(options.at, "ansible_local now runs from the host, which needs Ansible; lookups, and whatever is delegated to localhost, happen there")
	}
	return ansible
}

func (c *converter) noteAnsibleSettings(options *value, prefix string) {
	c.noteConnectionSettings(options, prefix, "host_key_checking", "raw_ssh_args")
	for _, key := range []string{"galaxy_roles_path", "galaxy_command"} {
		if v := options.take(key); v != nil {
			c.note(v.at, "%s%s is left out: roles and collections are installed into .mctl/galaxy", prefix, key)
		}
	}
	c.noteUnneeded(options, prefix, "compatibility_mode", "install", "install_mode", "pip_args", "pip_install_cmd", "tmp_path")
}

func commaList(v *value) *value {
	if v == nil {
		return nil
	}
	return newTexts(strings.FieldsFunc(strings.Join(v.strings(), ","), func(r rune) bool { return r == ',' || r == ' ' }), v.at)
}

func verbosity(v *value) *value {
	if !v.isTrue() || v.text == "" {
		return nil
	}
	if letters := strings.TrimPrefix(v.text, "-"); strings.Trim(letters, "v") == "" {
		return newText(letters, v.at)
	}
	return newText("v", v.at)
}

var connectionVariable = regexp.MustCompile(`^ansible_(ssh_)?(host|port|user|pass|password|private_key_file|connection|args|common_args|extra_args|host_key_checking)$`)

func (c *converter) withoutConnection(vars *value) *value {
	for name, v := range vars.fields() {
		if connectionVariable.MatchString(name) {
			c.aside(v.at, "the variable %s is left out, since it would override how mctl connects", name)
			vars.take(name)
		}
	}
	return vars
}

// readRawArguments drops the arguments that would override mctl's connection, and
// moves a limit to the option of that name.
func (c *converter) readRawArguments(s *step, options *value, local bool) (kept []string) {
	if options.take("ask_become_pass", "ask_sudo_pass").isTrue() {
		kept = append(kept, "--ask-become-pass")
	}
	raw := options.take("raw_arguments")
	args := raw.strings()
	if local { // where Vagrant joins them into a line for a shell
		args = words(strings.Join(args, " "))
	}
	option := regexp.MustCompile(`(?s)^(--[\w-]+|-\w)[= ]?(.*)$`)
	connection := strings.Fields("-u --user -c --connection -k --ask-pass -i --inventory --inventory-file --private-key --key-file --ssh-common-args --ssh-extra-args")
	for len(args) > 0 {
		flag, operand, length := "", "", 1
		if parts := option.FindStringSubmatch(args[0]); parts != nil {
			flag, operand = parts[1], parts[2]
		}
		if flag != "" && operand == "" && len(args) > 1 && !strings.HasPrefix(args[1], "-") {
			operand, length = args[1], 2
		}
		switch {
		case slices.Contains(connection, flag):
			c.noteConnection(raw.at, "the argument "+flag)
		case flag == "-l" || flag == "--limit":
			options.set("limit", newText(operand, raw.at))
		case (flag == "-e" || flag == "--extra-vars") && regexp.MustCompile(`^(\w+=\S*\s*)+$`).MatchString(operand):
			for _, pair := range words(operand) {
				name, assigned, _ := strings.Cut(pair, "=")
				s.extraVars[0].merge(c.withoutConnection(newMap(raw.at).set(name, newText(assigned, raw.at))))
			}
		case args[0] != "":
			kept = append(kept, args[:length]...)
		}
		args = args[length:]
	}
	return kept
}

// readLimit leaves the limit nil where it is Vagrant's default, the machine itself.
func (c *converter) readLimit(s *step, limit *value, local bool) {
	own := s.machines[0].original
	for _, term := range regexp.MustCompile(`(?:\[.*?\]|[^:,\s])+`).FindAllString(strings.Join(limit.strings(), ","), -1) {
		if m := c.machineAt(term, nil, s.machines[0], local); m != nil && c.groupCalled(term) == nil {
			term = m.original
		} else if term == "*" {
			term = "all"
		}
		s.limit = append(s.limit, term)
	}
	others := slices.DeleteFunc(slices.Clone(s.limit), func(term string) bool { return term == "localhost" })
	switch {
	case limit.String() == own || slices.Equal(others, []string{own}):
		s.limit = nil
	case slices.Equal(others, []string{"all"}): // plays on localhost run anyway
		s.limit = others
	}
}

// applyLimit writes a limit as the step's hosts, if it only lists names.
func (c *converter) applyLimit(s *step, v *value) {
	if slices.Equal(s.limit, []string{"all"}) {
		return
	}
	var terms []string
	onlyNames := true
	for _, term := range s.limit {
		name := strings.TrimLeft(term, "!&")
		renamed := ""
		if g := c.groupCalled(name); g != nil {
			renamed = g.name
		} else if m := c.byName[name]; m != nil {
			renamed = m.name
		}
		onlyNames = onlyNames && renamed != "" && name == term
		terms = append(terms, strings.TrimSuffix(term, name)+cmp.Or(renamed, name))
	}
	if onlyNames {
		v.set("hosts", oneOrMany(newTexts(terms, v.at)))
	} else {
		s.spec.get("ansible").set("limit", newText(strings.Join(terms, ","), v.at))
	}
}
