package hook

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

// The names of the variables are a contract.
const prefix = "MCTL_"

// describesMachine reports whether an environment entry is one that machineEnv or
// labEnv sets.
func describesMachine(entry string) bool {
	return slices.ContainsFunc([]string{"MACHINE", "HOSTNAME=", "IP=", "IP_", "IP6=", "IP6_", "PORT_", "SSH_", "VARS=", "VAR_"}, func(start string) bool {
		return strings.HasPrefix(entry, prefix+start)
	})
}

// Variables returns what a command is told that runs once for several machines.
func Variables(lab *machinefile.Lab, event model.HookEvent, machines []string) []string {
	return append(labEnv(machines), eventEnv(lab, event)...)
}

func eventEnv(lab *machinefile.Lab, event model.HookEvent) []string {
	return []string{prefix + "EVENT=" + string(event), prefix + "LAB=" + lab.Name}
}

// labEnv returns what a hook of the whole lab is told.
func labEnv(machines []string) []string {
	return []string{prefix + "MACHINES=" + strings.Join(machines, " ")}
}

// machineEnv returns what a hook is told about its machine.
func machineEnv(lab *machinefile.Lab, host guest.Host, hostname string) []string {
	var env []string
	set := func(name, value string) {
		env = append(env, prefix+variable(name)+"="+strings.ReplaceAll(value, "\x00", ""))
	}
	set("MACHINE", host.Name)
	set("HOSTNAME", hostname)
	if host.IP.IsValid() {
		set("IP", host.IP.String())
		set("SSH_HOST", host.SSH.Host)
		set("SSH_PORT", strconv.Itoa(host.SSH.Port))
		set("SSH_USER", host.SSH.User)
		set("SSH_KEY", host.SSH.KeyFile)
	}
	for _, network := range slices.Sorted(maps.Keys(host.Networks)) {
		set("IP_"+network, host.Networks[network].String())
	}
	if host.IP6.IsValid() {
		set("IP6", host.IP6.String())
	}
	for _, network := range slices.Sorted(maps.Keys(host.Networks6)) {
		set("IP6_"+network, host.Networks6[network].String())
	}
	for _, port := range host.Ports {
		set("PORT_"+port.Name(), strconv.Itoa(int(port.Host.Port())))
	}
	vars := varsOf(lab, host.Name)
	all, _ := json.Marshal(vars)
	set("VARS", string(all))
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		text, isText := vars[name].(string)
		if !isText {
			data, _ := json.Marshal(vars[name])
			text = string(data)
		}
		set("VAR_"+name, text)
	}
	return env
}

func variable(name string) string {
	return strings.Map(func(r rune) rune {
		if (r >= 'A' && r <= 'Z') || (r >= '0' && r <= '9') {
			return r
		}
		return '_'
	}, strings.ToUpper(name))
}

// varsOf returns a machine's vars over those of its groups. As in Ansible, a
// child group beats its parent, and among equals the later name wins.
func varsOf(lab *machinefile.Lab, machine string) model.Vars {
	groups := slices.DeleteFunc(slices.Clone(lab.Groups), func(g machinefile.Group) bool {
		if len(g.Vars) == 0 {
			return true
		}
		members, _ := lab.Select([]string{g.Name})
		return !slices.Contains(machinefile.Names(members), machine)
	})
	depths := map[string]int{"all": 0}
	var depth func(name string) int
	depth = func(name string) int {
		if _, known := depths[name]; !known {
			depths[name] = 1
			for _, parent := range lab.Groups {
				if slices.Contains(parent.Children, name) {
					depths[name] = max(depths[name], depth(parent.Name)+1)
				}
			}
		}
		return depths[name]
	}
	slices.SortStableFunc(groups, func(a, b machinefile.Group) int { return cmp.Compare(depth(a.Name), depth(b.Name)) })
	vars := model.Vars{}
	for _, g := range groups {
		maps.Copy(vars, g.Vars)
	}
	config, _ := lab.Machine(machine)
	maps.Copy(vars, config.Vars)
	return vars
}
