package machinefile

import (
	"fmt"
	"slices"

	"mctl/pkg/model"
)

// resolveSteps names the steps and resolves their hosts.
func (l *loader) resolveSteps(specs []stepSpec, targets *matcher) []Step {
	if len(specs) > maxProvisionSteps {
		l.addf(&specs[maxProvisionSteps].node.place, "there are more than the limit of 1,000 steps; join some in a script or a playbook")
		return nil
	}
	names := nameSet{}
	for _, s := range specs {
		if s.Name != "" && names[s.Name] {
			l.addf(s.node.at("name"), "another step is already called %s", quote(s.Name))
		}
		names[s.Name] = true
	}
	var steps []Step
	for _, s := range specs {
		l.requireAction(s)
		if s.Serial && s.kind == "ansible" {
			l.addf(s.node.at("serial"), `"serial" is for shell and file steps; for Ansible, set "serial" on the play`)
		}
		if s.Parallel && (s.Ansible != nil || s.Local != nil) {
			l.addf(s.node.at("parallel"), `"parallel" is for shell and file steps`)
		}
		if s.Local != nil {
			l.checkLocal(s)
		}
		if s.Name == "" {
			s.Name = names.addNumbered(s.kind)
			s.Fingerprint = l.stepFingerprint(s)
			if s.Local == nil { // the first release had no local steps
				s.OldKey = names.addNumbered(oldFingerprint(s))
			}
		}
		s.Hosts = l.hostsOf(s.node, s.hosts, targets)
		if s.Ansible != nil {
			hosts, narrows := l.applyLimit(s.Hosts, s.limit, targets)
			s.Hosts = hosts
			s.Ansible.Confined = narrows || !isEverywhere(s.node, s.hosts)
		}
		steps = append(steps, s.Step)
	}
	return steps
}

// resolveVerify is resolveSteps for the steps under verify.
func (l *loader) resolveVerify(specs []stepSpec, targets *matcher) []Step {
	names := nameSet{}
	for _, s := range specs {
		names[s.Name] = true
	}
	for i, s := range specs {
		for _, key := range []string{"cache", "run"} {
			if s.node.get(key) != nil {
				l.addKindf(s.node.at(key), key, "%q is for the steps under provision; `mctl test` runs those under verify every time", key)
			}
		}
		if s.Name == "" {
			specs[i].Name = names.addNumbered("verify")
		}
	}
	return l.resolveSteps(specs, targets)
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
	kinds := []string{"ansible", "shell", "file", "local"}
	if !slices.ContainsFunc(kinds, s.node.hasKey) {
		l.addf(&s.node.place, `the step does nothing; give it "ansible", "shell", "file" or "local"`)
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

func (l *loader) checkLocal(s stepSpec) {
	if s.Serial {
		l.addf(s.node.at("serial"), `"serial" is for shell and file steps; a local step runs only once`)
	}
	if s.Cache != nil {
		l.addf(s.node.at("cache"), "a local step cannot be cached, because a checkpoint does not hold what it does on the host")
	}
}

// addNumbered adds and returns the first of base, base-2 and so on that is not in the set.
func (s nameSet) addNumbered(base string) string {
	name := base
	for n := 2; s[name]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	s[name] = true
	return name
}

// resolveHooks names the hooks and resolves their hosts.
func (l *loader) resolveHooks(specs []hookSpec, targets *matcher) []Hook {
	names := nameSet{}
	for _, h := range specs {
		if h.Name != "" && names[h.Name] {
			l.addf(h.node.at("name"), "another hook is already called %s", quote(h.Name))
		}
		names[h.Name] = true
	}
	var hooks []Hook
	for _, h := range specs {
		l.checkHookPlace(h)
		if h.Name == "" {
			h.Name = names.addNumbered(string(h.Event))
			h.Fingerprint = names.addNumbered(hookFingerprint(h.Hook))
		}
		h.Hosts = l.hostsOf(h.node, h.hosts, targets)
		h.Everywhere = isEverywhere(h.node, h.hosts)
		hooks = append(hooks, h.Hook)
	}
	return hooks
}

// checkHookPlace refuses a hook that cannot run where it is told to.
func (l *loader) checkHookPlace(h hookSpec) {
	switch {
	case h.InGuest && (h.Event == model.BeforeBoot || h.Event == model.AfterDestroy):
		l.addf(h.node.at("in"), "no guest is running at %s; this hook can only run on the host", h.Event)
	case !h.InGuest && (h.Event == model.AfterUp || h.Event == model.AfterProvision) && h.node.get("hosts") != nil:
		l.addf(h.node.at("hosts"), `%s runs once for the whole lab; "hosts" applies only with "in: guest"`, h.Event)
	}
}

// checkShell makes sure that a shell step has one script, or only reboots.
func checkShell(s scope, n *node, shell Shell) Shell {
	switch {
	case n.get("inline") != nil && n.get("path") != nil:
		s.addf(&n.place, `give either "inline" or "path", not both`)
	case n.hasKey("inline"), n.hasKey("path"):
	case !shell.Reboot, len(shell.Args) > 0, len(shell.Env) > 0:
		s.addf(&n.place, `there is no script; give "inline" or "path"`)
	}
	return shell
}

// environmentReader keeps each value as it is typed: a shell knows only text.
func environmentReader() reader[map[string]string] {
	value := checked("text", checkArgument)
	return anyMap("a map of environment variables", &value.shape, func(s scope, n *node) map[string]string {
		env := make(map[string]string, len(n.entries))
		for _, e := range n.entries {
			if err := checkVariableName(e.key); err != nil {
				s.addError(e.at, err)
			}
			if e.value.kind == nullNode {
				env[e.key] = e.value.text
			} else {
				s.variable = e.key
				env[e.key], _ = value.read(s, e.value)
			}
		}
		return env
	})
}
