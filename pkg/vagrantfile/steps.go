package vagrantfile

import (
	"slices"
	"strings"
)

// A step is a provisioner that one or more machines have in common.
type step struct {
	name, kind       string
	spec             *value
	machines         []*machine // those that declare it
	serial, parallel bool

	// These are for an Ansible step. If it has a limit, the limit says where it runs, not machines.
	limit     []string
	extraVars []*value // for each of machines
}

// readSteps merges the machines' lists of steps into one, and keeps the order of each.
func (c *converter) readSteps() []*step {
	var steps []*step
	for _, m := range c.machines {
		var own []*step
		for _, p := range c.provisioners(m) {
			if s := c.readProvisioner(m, p); s != nil {
				own = append(own, s)
			}
		}
		steps = c.mergeSteps(steps, own)
	}
	var resolved []*step
	for _, s := range steps {
		resolved = append(resolved, c.resolveExtraVars(s)...)
	}
	c.keepOrder(resolved)
	return resolved
}

// mergeSteps adds a machine's steps to those of the machines before it. What is new
// goes as late as it can, since Vagrant comes to this machine after the others.
func (c *converter) mergeSteps(steps, own []*step) []*step {
	var pending []*step
	next := 0
	for _, s := range own {
		i := slices.IndexFunc(steps[next:], c.sameAs(s))
		// Joining would put the pending steps before those of earlier machines.
		if i < 0 || len(pending) > 0 && s.kind != "ansible" && c.mustFollow(own, steps[next+i:]) {
			pending = append(pending, s)
			if s.limit != nil {
				next = len(steps) // it runs on the others too, once they are done
			}
			continue
		}
		same := steps[next+i]
		same.machines = append(same.machines, s.machines...)
		same.extraVars = append(same.extraVars, s.extraVars...)
		steps = slices.Insert(steps, next+i, pending...)
		next += i + len(pending) + 1
		pending = nil
	}
	return append(steps, pending...)
}

// mustFollow reports whether a machine's steps may rely on steps of earlier machines having
// run. VirtualBox provisions one machine after another by default, so there they may rely on
// any step that they do not share.
func (c *converter) mustFollow(own, earlier []*step) bool {
	unshared := func(s *step) bool { return !slices.ContainsFunc(own, c.sameAs(s)) }
	return c.lab.Serial != nil || !own[0].machines[0].usesLibvirt && slices.ContainsFunc(earlier, unshared)
}

func (c *converter) sameAs(s *step) func(*step) bool {
	return func(other *step) bool {
		return s.name == other.name && slices.Equal(s.limit, other.limit) && c.sources.alike(s.machines[0], s.spec, other.machines[0], other.spec)
	}
}

// resolveExtraVars keeps the variables that all of a step's machines agree on, and
// makes host variables of the others. If another step has given a machine a
// different value, the machines get a step each instead.
func (c *converter) resolveExtraVars(s *step) []*step {
	if len(s.extraVars) == 0 {
		return []*step{s}
	}
	shared := newMap(s.extraVars[0].at)
	for key, v := range s.extraVars[0].fields() {
		if !slices.ContainsFunc(s.extraVars, func(vars *value) bool { return vars.index(key) < 0 || !vars.items[vars.index(key)].equal(v) }) {
			shared.set(key, v)
		}
	}
	for i, m := range s.machines {
		for key, v := range s.extraVars[i].fields() {
			if old := m.vars.get(key); shared.index(key) < 0 && old != nil && !old.equal(v) {
				return s.split()
			}
		}
	}
	for i, m := range s.machines {
		for key, v := range s.extraVars[i].fields() {
			if shared.index(key) < 0 {
				c.note(v.at, "the extra_vars that differ by machine are now host variables, which a play's own vars and host_vars/ can override")
				m.vars.set(key, v)
			}
		}
	}
	s.spec.get("ansible").set("extra_vars", shared.orNil())
	return []*step{s}
}

func (s *step) split() (steps []*step) {
	for i, m := range s.machines {
		own := &step{name: s.name, kind: s.kind, spec: s.spec.clone(), machines: []*machine{m}, limit: s.limit}
		own.spec.get("ansible").set("extra_vars", s.extraVars[i].orNil())
		steps = append(steps, own)
	}
	return steps
}

func (c *converter) stepsValue(steps []*step) *value {
	var list []*value
	taken := map[string]bool{}
	for _, s := range steps {
		at := s.spec.at
		v := newMap(at)
		if name := stepName(s.name); name != "" {
			if taken[name] {
				name += "-" + s.machines[0].name
			}
			name = unique(name, "-", func(name string) bool { return taken[name] })
			taken[name] = true
			if name != s.name {
				c.note(at, "the provisioner %q is now the step %s, since a step's name is unique and has no comma", s.name, name)
			}
			v.set("name", newText(name, at))
		}
		if s.limit == nil {
			v.set("hosts", c.hostsValue(s.machines, at))
		} else {
			c.applyLimit(s, v)
		}
		v.set("serial", newBool(s.serial, at).ifTrue()).set("parallel", newBool(s.parallel, at).ifTrue()).merge(s.spec)
		if shell := v.get("shell"); shell.get("inline") != nil && len(shell.items) == 1 {
			v.set("shell", shell.get("inline"))
		}
		list = append(list, v)
	}
	return newList(list...)
}

// stepName removes what the name of a step or a hook cannot have.
func stepName(name string) string {
	return strings.TrimSpace(printable(strings.ReplaceAll(name, ",", "")))
}

// hostsValue returns nil for all machines, and a single target by itself.
func (c *converter) hostsValue(machines []*machine, at Place) *value {
	if len(machines) == len(c.machines) {
		return nil
	}
	targets := c.targets(machines)
	if i := slices.IndexFunc(c.groups, func(g *group) bool { return len(g.children) == 0 && sameMachines(g.hosts, machines) }); i >= 0 && len(targets) > 1 {
		targets = []string{c.groups[i].name}
	}
	return oneOrMany(newTexts(targets, at))
}

func oneOrMany(list *value) *value {
	if len(list.list()) == 1 {
		return list.items[0]
	}
	return list
}

func sameMachines(a, b []*machine) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(m *machine) bool { return !slices.Contains(b, m) })
}
