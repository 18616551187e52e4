package machinefile

import (
	"fmt"
	"slices"
)

// resolveSteps names the steps and resolves their hosts.
func (l *loader) resolveSteps(specs []stepSpec, targets *matcher) []Step {
	if len(specs) > maxProvisionSteps {
		l.addf(&specs[maxProvisionSteps].node.place, "there are more than the limit of 1,000 steps; join some in a script or a playbook")
		return nil
	}
	names := newNamer()
	for _, s := range specs {
		if !names.claim(s.Name) {
			l.addf(s.node.at("name"), "another step is already called %s", quote(s.Name))
		}
	}
	var steps []Step
	for _, s := range specs {
		l.requireAction(s)
		if s.Serial && s.kind == "ansible" {
			l.addf(s.node.at("serial"), `"serial" is for shell and file steps; for Ansible, set "serial" on the play`)
		}
		if s.Name == "" {
			s.Name, s.Fingerprint, s.OldKey = names.next(s.kind), l.stepFingerprint(s), names.next(oldFingerprint(s))
		}
		s.Hosts = l.hostsOf(s.node, s.hosts, targets)
		if s.Ansible != nil {
			hosts, narrows := l.applyLimit(s.Hosts, s.limit, targets)
			s.Hosts, s.Ansible.Confined = hosts, narrows || !isEverywhere(s.node, s.hosts)
		}
		steps = append(steps, s.Step)
	}
	return steps
}

// hostsOf resolves the hosts of a step or a hook, which default to all.
func (l *loader) hostsOf(n *node, hosts []located[string], targets *matcher) []string {
	if n.get("hosts") == nil {
		return slices.Clip(targets.machines)
	}
	set := nameSet{}
	for _, target := range hosts {
		set.add(l.match(targets, target))
	}
	return targets.inOrder(set)
}

// isEverywhere reports whether a step or a hook leaves its hosts out, or gives all.
func isEverywhere(n *node, hosts []located[string]) bool {
	return n.get("hosts") == nil || slices.ContainsFunc(hosts, func(target located[string]) bool { return target.value == allGroup })
}

func (l *loader) requireAction(s stepSpec) {
	kinds := []string{"ansible", "shell", "file"}
	if !slices.ContainsFunc(kinds, s.node.hasKey) {
		l.addf(&s.node.place, `the step does nothing; give it "ansible", "shell" or "file"`)
	}
	if given := slices.DeleteFunc(kinds, func(kind string) bool { return s.node.get(kind) == nil }); len(given) > 1 {
		l.addf(&s.node.place, `the step has both %q and %q; make each a step of its own, starting with "-"`, given[0], given[1])
	}
	ansible := s.node.get("ansible")
	playbook := ansible.get("playbook")
	if ansible != nil && !ansible.hasKey("playbook") || playbook != nil && playbook.kind == listNode && len(playbook.items) == 0 {
		l.addf(&ansible.place, `"playbook" is missing`)
	}
}

// A namer hands out the names of the steps, or those of the hooks.
type namer struct {
	taken    nameSet
	numbered map[string]int
}

func newNamer() namer { return namer{nameSet{}, map[string]int{}} }

// claim reserves a name that the file gives, and reports whether it was free.
func (n namer) claim(name string) bool {
	free := name == "" || !n.taken[name]
	n.taken[name] = true
	return free
}

// next returns the next of base, base-2 and so on that nobody has claimed.
func (n namer) next(base string) string {
	for {
		name := base
		if n.numbered[base]++; n.numbered[base] > 1 {
			name = fmt.Sprintf("%s-%d", base, n.numbered[base])
		}
		if !n.taken[name] {
			return name
		}
	}
}
