package ansible

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"gopkg.in/yaml.v3"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/yaml11"
)

// Inventory returns the ready machines and the lab's groups as a YAML
// inventory. The same lab and hosts always give the same bytes. It
// also writes the programs that the inventory names, into each machine's folder.
func Inventory(lab *machinefile.Lab, dir state.Dir, machines []guest.Host) ([]byte, error) {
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
		way := connection{endpoint: host.SSH, dir: dir.AnsibleDir(machine.Name), own: machine.Vars, playChoosesUser: lab.Ansible.PlayChoosesUser}
		if err := way.install(); err != nil {
			return nil, fmt.Errorf("preparing Ansible's connection to %s: %w", machine.Name, err)
		}
		names[machine.Name] = cmp.Or(machine.InventoryName, machine.Name)
		hosts = append(hosts, yaml11.Entry{Key: names[machine.Name], Value: hostVars(machine, host, way)})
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
func hostVars(machine machinefile.Machine, host guest.Host, way connection) yaml11.Mapping {
	vars := append(way.vars(),
		yaml11.Entry{Key: "mctl_hostname", Value: yaml11.Literal(machine.Hostname)},
		yaml11.Entry{Key: "mctl_networks", Value: addressVars(host.Networks)},
	)
	if host.IP.IsValid() {
		vars = append(vars, yaml11.Entry{Key: "mctl_ip", Value: host.IP.String()})
	}
	if host.IP6.IsValid() {
		vars = append(vars, yaml11.Entry{Key: "mctl_ip6", Value: host.IP6.String()}, yaml11.Entry{Key: "mctl_networks6", Value: addressVars(host.Networks6)})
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
	vars = slices.DeleteFunc(vars, func(e yaml11.Entry) bool {
		_, replaced := machine.Vars[e.Key]
		return replaced
	})
	return append(vars, yaml11.Sorted(way.ownVars())...)
}

func addressVars(byNetwork map[string]netip.Addr) map[string]any {
	vars := make(map[string]any, len(byNetwork))
	for name, ip := range byNetwork {
		vars[name] = ip.String()
	}
	return vars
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
