package machinefile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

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
		s.Hosts = l.hostsOf(s.node, s.hosts, targets)
		if s.Action == nil { // which has been reported
			continue
		}
		if action, ok := s.Action.(Targeted); ok {
			s.Hosts = l.hostsOfAction(s, action.Targets(), targets)
		}
		l.checkAgainstKind(s)
		if s.Name == "" {
			s.Name, s.Fingerprint = names.addNumbered(s.Kind.Key), l.stepFingerprint(s)
		}
		if s.confined != nil {
			hosts, narrows := l.applyLimit(s.Hosts, s.limit, targets)
			s.Hosts, *s.confined = hosts, narrows || !isEverywhere(s.node, s.hosts)
		}
		steps = append(steps, s.Step)
	}
	countRepeats(steps)
	return steps
}

// resolveProvision is resolveSteps for the steps under provision.
func (l *loader) resolveProvision(specs []stepSpec, targets *matcher) []Step {
	for _, s := range specs {
		if s.Kind.OnlyInTests {
			l.addf(s.node.at(s.Kind.Key), "a %s step belongs under verify or in a scenario", s.Kind.Key)
		}
	}
	return l.resolveSteps(specs, targets)
}

// resolveChecks is resolveSteps for the steps under verify, or those of one of the scenarios.
func (l *loader) resolveChecks(specs []stepSpec, under string, targets *matcher) []Step {
	names := nameSet{}
	for _, s := range specs {
		names[s.Name] = true
	}
	for i, s := range specs {
		for _, key := range []string{"cache", "run"} {
			if s.node.get(key) != nil {
				l.addKindf(s.node.at(key), key, "%q is for the steps under provision; `mctl test` runs those under %s every time", key, under)
			}
		}
		if s.Name == "" && under == "verify" {
			specs[i].Name = names.addNumbered(under)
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

// hostsOfAction resolves the targets that a step's own settings name.
func (l *loader) hostsOfAction(s stepSpec, named []string, targets *matcher) []string {
	if s.node.get("hosts") != nil {
		l.addf(s.node.at("hosts"), `a %s step names its machines itself, and takes no "hosts"`, s.Kind.Key)
	}
	if len(named) == 0 {
		return s.Hosts
	}
	set := nameSet{}
	for _, target := range named {
		set.add(l.match(targets, located[string]{target, s.node.get(s.Kind.Key)}))
	}
	return targets.inOrder(set)
}

// isEverywhere reports whether a step or a hook leaves its hosts out, or gives all.
func isEverywhere(n *node, hosts []located[string]) bool {
	return n.get("hosts") == nil || slices.ContainsFunc(hosts, func(target located[string]) bool { return target.value == allGroup })
}

func (l *loader) requireAction(s stepSpec) {
	var keys, quoted []string
	for _, kind := range l.kinds {
		keys, quoted = append(keys, kind.Key), append(quoted, strconv.Quote(kind.Key))
	}
	if !slices.ContainsFunc(keys, s.node.hasKey) {
		l.addf(&s.node.place, "the step does nothing; give it %s", inWords(quoted, "or"))
	}
	if given := slices.DeleteFunc(keys, func(key string) bool { return s.node.get(key) == nil }); len(given) > 1 {
		l.addf(&s.node.place, `the step has both %q and %q; make each a step of its own, starting with "-"`, given[0], given[1])
	}
}

// checkAgainstKind refuses the keys that have no meaning for a step of its kind.
func (l *loader) checkAgainstKind(s stepSpec) {
	var inGuests []string
	for _, kind := range l.kinds {
		if kind.InGuests {
			inGuests = append(inGuests, kind.Key)
		}
	}
	if s.Serial && !s.Kind.InGuests {
		l.addf(s.node.at("serial"), `"serial" is for %s steps; %s`, inWords(inGuests, "and"), s.Kind.NotSerial)
	}
	if s.Parallel && !s.Kind.InGuests {
		l.addf(s.node.at("parallel"), `"parallel" is for %s steps`, inWords(inGuests, "and"))
	}
	if s.Eventually > 0 && s.Retries > 0 {
		l.addf(s.node.at("eventually"), `give either "eventually" or "retries", not both`)
	}
	if s.Cache != nil && s.Kind.ChangesHost {
		l.addf(s.node.at("cache"), "a %s step cannot be cached, because a checkpoint does not hold what it does on the host", s.Kind.Key)
	}
}

// inWords lists two or more items, as in "a, b or c".
func inWords(items []string, conjunction string) string {
	return strings.Join(items[:len(items)-1], ", ") + " " + conjunction + " " + items[len(items)-1]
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

// Environment reads a map of variables. It keeps each value as it is typed: a shell knows only text.
func Environment() Reader[map[string]string] {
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
