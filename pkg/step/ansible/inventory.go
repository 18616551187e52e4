package ansible

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"gopkg.in/yaml.v3"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/yaml11"
)

// Inventory returns the ready machines and the lab's groups as a YAML
// inventory. The same lab and hosts always give the same bytes.
func Inventory(lab *machinefile.Lab, machines []guest.Host) ([]byte, error) {
	ready := make(map[string]guest.Host)
	for _, host := range machines {
		ready[host.Name] = host
	}

	// Every group stands under all: at the top level, one named "plugin" would
	// turn the file into a plugin's configuration.
	var hosts, groups yaml11.Mapping
	names := map[string]string{} // in the inventory, of the ready machines
	for _, machine := range lab.Machines {
		host, ok := ready[machine.Name]
		if !ok {
			continue
		}
		names[machine.Name] = cmp.Or(machine.InventoryName, machine.Name)
		hosts = append(hosts, yaml11.Entry{Key: names[machine.Name], Value: hostVars(machine, host)})
		if machine.InventoryName != "" { // so that plays and limits still find it by its name
			groups = append(groups, yaml11.Entry{Key: machine.Name, Value: group(references([]string{machine.InventoryName}), nil, nil)})
		}
	}

	var shared model.Vars
	for _, g := range lab.Groups {
		if g.Name == "all" {
			shared = g.Vars
			continue
		}
		var members []string
		for _, machine := range g.Hosts {
			if name, ok := names[machine]; ok {
				members = append(members, name)
			}
		}
		groups = append(groups, yaml11.Entry{Key: g.Name, Value: group(references(members), references(g.Children), g.Vars)})
	}

	text, err := yaml11.Marshal(yaml11.Mapping{{Key: "all", Value: group(hosts, groups, shared)}})
	if err != nil {
		return nil, fmt.Errorf("writing the inventory: %w", err)
	}
	return text, nil
}

func group(hosts, children yaml11.Mapping, vars model.Vars) yaml11.Mapping {
	var g yaml11.Mapping
	if len(hosts) > 0 {
		g = append(g, yaml11.Entry{Key: "hosts", Value: hosts})
	}
	if len(children) > 0 {
		g = append(g, yaml11.Entry{Key: "children", Value: children})
	}
	if len(vars) > 0 {
		g = append(g, yaml11.Entry{Key: "vars", Value: vars})
	}
	return g
}

// references names hosts or groups that are defined elsewhere in the file.
func references(names []string) yaml11.Mapping {
	m := make(yaml11.Mapping, len(names))
	for i, name := range names {
		m[i] = yaml11.Entry{Key: name, Value: yaml11.Mapping{}}
	}
	return m
}

// hostVars holds the connection settings too, because as group vars they would
// lose to the user's group_vars/all.
func hostVars(machine machinefile.Machine, host guest.Host) yaml11.Mapping {
	networks := make(map[string]any, len(host.Networks))
	for name, ip := range host.Networks {
		networks[name] = ip.String()
	}
	options := yaml11.Literal(commonArgs(host.SSH))
	vars := yaml11.Mapping{
		{Key: "ansible_host", Value: yaml11.Literal(host.SSH.Host)},
		{Key: "ansible_port", Value: host.SSH.Port},
		{Key: "ansible_user", Value: yaml11.Literal(host.SSH.User)},
		{Key: "ansible_ssh_private_key_file", Value: yaml11.Literal(keyFile(host.SSH))},
		{Key: "ansible_ssh_common_args", Value: options},
		{Key: "ansible_host_key_checking", Value: true},
		{Key: "mctl_hostname", Value: yaml11.Literal(machine.Hostname)},
		{Key: "mctl_networks", Value: networks},
	}
	if host.IP.IsValid() {
		vars = append(vars, yaml11.Entry{Key: "mctl_ip", Value: host.IP.String()})
	}
	if len(host.Ports) > 0 {
		ports := map[string]any{}
		for _, port := range host.Ports {
			ports[port.Name()] = int64(port.Host.Port())
		}
		vars = append(vars, yaml11.Entry{Key: "mctl_ports", Value: ports})
	}
	if host.Doas {
		// Ansible's doas plugin is not part of ansible-core, and doas takes the sudo plugin's -n and -u.
		vars = append(vars, yaml11.Entry{Key: "ansible_sudo_exe", Value: "doas"}, yaml11.Entry{Key: "ansible_sudo_flags", Value: "-n"})
	}
	vars = slices.DeleteFunc(vars, func(e yaml11.Entry) bool { return overrides(machine.Vars, e.Key) })

	for _, e := range yaml11.Sorted(machine.Vars) {
		// Without mctl's options the machine's host key is unknown, so they
		// follow the user's; OpenSSH keeps the first value that it sees.
		if theirs, ok := e.Value.(string); ok && e.Key == "ansible_ssh_common_args" {
			vars = append(vars, yaml11.Entry{Key: "mctl_ssh_args", Value: options})
			e.Value = theirs + " {{ mctl_ssh_args }}"
		}
		vars = append(vars, e)
	}
	return vars
}

// overrides reports whether the user's vars set name. Of Ansible's synonyms,
// only ansible_private_key_file would lose to the spelling that mctl uses.
func overrides(vars model.Vars, name string) bool {
	_, set := vars[name]
	if !set && name == "ansible_ssh_private_key_file" {
		_, set = vars["ansible_private_key_file"]
	}
	return set
}

// keyFile escapes what Ansible does not: it puts the path between double
// quotes in an IdentityFile option, as it is.
func keyFile(e ssh.Endpoint) string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(ssh.EscapeTokens(e.KeyFile))
}

func commonArgs(e ssh.Endpoint) string {
	var args []string
	for _, o := range e.Options() {
		switch o.Name {
		case "GlobalKnownHostsFile":
			continue
		case "UserKnownHostsFile":
			// Many an ansible.cfg has UserKnownHostsFile=/dev/null in ssh_args,
			// which comes first. The pinned key is then found as a global one,
			// in whose path OpenSSH expands no tokens.
			args = append(args, "-o", "GlobalKnownHostsFile="+strings.ReplaceAll(o.Value, "%%", "%"))
		}
		args = append(args, "-o", o.Name+"="+o.Value)
	}
	return shellescape.QuoteCommand(args)
}

// InventoryJSON returns an inventory as JSON, which Ansible reads to the same
// effect from a file whose name ends in .json.
func InventoryJSON(inventory []byte) (json.RawMessage, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(inventory, &root); err != nil {
		return nil, err
	}
	return toJSON(root.Content[0]), nil
}

// toJSON keeps the order of hosts, which is the order that plays take them in,
// and the spelling of numbers, by which 2.0 stays a float.
func toJSON(n *yaml.Node) json.RawMessage {
	if n.Kind == yaml.ScalarNode {
		text, _ := json.Marshal(n.Value) // any string can be written
		switch {
		case n.Tag == "!unsafe":
			return slices.Concat([]byte(`{"__ansible_unsafe":`), text, []byte("}"))
		case n.Tag != "!!str" && json.Valid([]byte(n.Value)):
			return json.RawMessage(n.Value)
		}
		return text
	}
	brackets := "[]"
	if n.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	out := json.RawMessage{brackets[0]}
	for i, child := range n.Content {
		switch {
		case n.Kind == yaml.MappingNode && i%2 == 1:
			out = append(out, ':')
		case i > 0:
			out = append(out, ',')
		}
		out = append(out, toJSON(child)...)
	}
	return append(out, brackets[1])
}
