package machinefile

import "mctl/pkg/model"

// resolveHooks names the hooks and resolves their hosts.
func (l *loader) resolveHooks(specs []hookSpec, targets *matcher) []Hook {
	names := newNamer()
	for _, h := range specs {
		if !names.claim(h.Name) {
			l.addf(h.node.at("name"), "another hook is already called %s", quote(h.Name))
		}
	}
	var hooks []Hook
	for _, h := range specs {
		l.checkHookPlace(h)
		if h.Name == "" {
			h.Name, h.Fingerprint = names.next(string(h.Event)), names.next(hookFingerprint(h.Hook))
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
