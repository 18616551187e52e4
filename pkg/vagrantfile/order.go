package vagrantfile

import (
	"path/filepath"
	"regexp"
	"slices"
)

// sideBySide reports whether Vagrant provisioned a step's machines at once, as only libvirt's provider does.
func (c *converter) sideBySide(s *step) bool { return c.lab.Serial == nil && s.machines[0].usesLibvirt }

// keepOrder has steps take one machine after another, or run beside each other, as they did.
func (c *converter) keepOrder(steps []*step) {
	var together []*step
	for i, s := range steps {
		if i > 0 && c.sideBySide(s) && apart(s, steps[i-1]) && s.limit == nil && (s.kind == "ansible" || steps[i-1].kind == "ansible") {
			c.note(s.spec.at, "the step now waits for the steps of the machines before it, since Ansible runs beside no other step")
		}
		switch shell := s.spec.get("shell"); {
		case len(s.machines) < 2:
		case s.kind == "ansible" && (c.lab.Serial != nil || s.limit != nil):
			c.note(s.spec.at, "Ansible now runs once for all these machines; for one machine at a time, set `serial: 1` on the play")
		case !c.sideBySide(s) && (shell.get("inline") != nil || shell.get("path") != nil):
			s.serial = true
			c.note(s.spec.at, "the step runs on one machine after another, as it did in Vagrant, but ends on all machines before the next step begins; if their order does not matter, it is faster without `serial`")
		case shell != nil && c.usesSharedFolder(s, `\b(until|while)\b.*[^\w/]`):
			s.serial = true
			c.note(s.spec.at, "the step now runs on one machine after another, since it waits for a file in a shared folder, which is exchanged only between them")
		case shell != nil && c.usesSharedFolder(s, `(>>|\btee +(-a|--append)\b) *["']?`):
			s.serial = true
			c.note(s.spec.at, "the step now runs on one machine after another, since each appends to a file in a shared folder")
		}
		// A step on all machines has none to run beside.
		if s.kind == "ansible" || !c.sideBySide(s) || len(s.machines) == len(c.machines) {
			c.runTogether(together)
			together = nil
		} else {
			together = append(together, s)
		}
	}
	c.runTogether(together)
}

// apart reports whether two steps have no machine in common.
func apart(a, b *step) bool {
	return !slices.ContainsFunc(a.machines, func(m *machine) bool { return slices.Contains(b.machines, m) })
}

// runTogether lets each machine go through some steps at its own pace.
func (c *converter) runTogether(steps []*step) {
	anyApart := func(steps []*step) bool {
		return slices.ContainsFunc(steps, func(a *step) bool { return slices.ContainsFunc(steps, func(b *step) bool { return apart(a, b) }) })
	}
	switch {
	case !anyApart(steps):
	case anyApart(slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !c.usesSharedFolder(s, `(^|[^\w/])`) })):
		c.note(steps[0].spec.at, "these steps now run one after another, so that each sees what the earlier ones wrote to the shared folder; `parallel: true` runs them side by side")
	default:
		for _, s := range steps[1:] {
			s.parallel = true
		}
		if steps[0].machines[0].usesVirtualBox {
			c.note(steps[1].spec.at, "the machines' steps run side by side, as under libvirt; if they rely on VirtualBox's order, remove `parallel`")
		}
	}
}

// usesSharedFolder reports whether a step names one, after a match of a regular expression.
func (c *converter) usesSharedFolder(s *step, before string) bool {
	// A script's path is now relative to the machinefile.
	text := c.textOf(s.spec) + c.files[filepath.Join(c.Dir, s.spec.get("shell").get("path").String())]
	return slices.ContainsFunc(s.machines[0].spec.get("sync").list(), func(folder *value) bool {
		return folder.get("type").String() == "shared" && regexp.MustCompile(before+regexp.QuoteMeta(folder.get("to").text)+`\b`).MatchString(text)
	})
}
