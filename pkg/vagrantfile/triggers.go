package vagrantfile

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// A hook is what a trigger does, for the machines that have it.
type hook struct {
	name     string
	spec     *value
	machines []*machine
}

// triggerEvents maps each trigger that has an equivalent to the event of its hook.
var triggerEvents = map[string]string{
	"before up": "before_boot", "after up": "after_up", "after reload": "after_up", "after provision": "after_provision",
	"before halt": "before_halt", "before reload": "before_halt", "before destroy": "before_destroy", "after destroy": "after_destroy",
}

func (c *converter) readHooks() (hooks []*hook) {
	for _, m := range c.machines {
		var own []*hook
		for _, trigger := range m.takeCalls("trigger.before", "trigger.after") {
			own = append(own, c.readTrigger(m, trigger)...)
		}
		if message := m.settings.take("vm.post_up_message").asText(); message != nil {
			own = append(own, &hook{spec: newMap(message.at).set("event", newText("after_up", message.at)).set("command", echo(message))})
		}
		for _, h := range own {
			i := slices.IndexFunc(hooks, func(other *hook) bool { return other.name == h.name && other.spec.equal(h.spec) })
			if i < 0 {
				i = len(hooks)
				hooks = append(hooks, h)
			}
			if !slices.Contains(hooks[i].machines, m) {
				hooks[i].machines = append(hooks[i].machines, m)
			}
		}
	}
	return hooks
}

func (c *converter) readTrigger(m *machine, trigger call) (hooks []*hook) {
	options, at := trigger.options(), trigger.At
	if only := options.take("only_on"); only != nil && !slices.ContainsFunc(only.strings(), m.matches) {
		return nil
	}
	if kind := options.take("type"); kind != nil && kind.text != "command" {
		c.note(at, "a trigger on one of Vagrant's inner actions or hooks has no equivalent")
		return nil
	}
	if ruby := options.take("ruby"); ruby != nil {
		c.note(ruby.at, "a trigger's Ruby block has no equivalent: write it as a hook's command")
	}
	name, onError := options.take("name").String(), options.take("on_error")
	ignored := options.take("ignore").strings()
	actions := c.triggerActions(m, options)
	if len(trigger.Body) == 0 && len(actions) == 0 {
		c.note(at, "this trigger has no run or run_remote, and is left out")
	}
	c.noteUnsupported(options, "trigger.")
	moment := strings.TrimPrefix(trigger.Path, "trigger.")
	commands := slices.DeleteFunc(newList(trigger.Args...).strings(), func(command string) bool {
		return command == "" || len(actions) == 0 || slices.Contains(ignored, command)
	})
	for _, command := range commands {
		event := triggerEvents[moment+" "+command]
		if event == "" {
			c.note(at, "no hook matches a trigger %s %s", moment, command)
			continue
		}
		if command == "reload" && !slices.Contains(commands, "up") && !slices.Contains(commands, "halt") {
			c.note(at, "a trigger %s reload is now the hook %s, which does not only run at a reload", moment, event)
		}
		for _, action := range actions {
			spec := newMap(at).set("event", newText(event, at)).merge(action.clone())
			if onError.String() == "continue" {
				spec.set("on_error", onError)
			}
			hooks = append(hooks, &hook{name: name, spec: spec})
		}
	}
	return hooks
}

// matches reports whether an item of only_on, a name or a /pattern/, means m.
func (m *machine) matches(only string) bool {
	if len(only) > 1 && strings.HasPrefix(only, "/") {
		matched, _ := regexp.MatchString(only[1:len(only)-1], m.original)
		return matched
	}
	return only == m.original
}

func (c *converter) triggerActions(m *machine, options *value) (actions []*value) {
	at := options.at
	for _, key := range []string{"info", "warn"} {
		if message := options.take(key).asText(); message != nil {
			actions = append(actions, newMap(at).set("command", echo(message)))
		}
	}
	if run := options.take("run"); run.is(mapping) {
		script := c.hostPath(run.take("path")).String()
		if script != "" && !filepath.IsAbs(script) && !strings.HasPrefix(script, "~") {
			script = "./" + script
		}
		if command := c.triggerCommand(run, script); command != "" {
			actions = append(actions, newMap(at).set("command", newText(command, run.at)))
		}
	}
	if run := options.take("run_remote"); run.is(mapping) {
		script, privileged := run.take("path").String(), !run.take("privileged").isFalse()
		if script != "" {
			var synced bool
			if script, synced = m.inGuest(c.absolute(script)); !synced {
				c.note(run.at, "run_remote is left out: a hook in a guest runs a command, and this script is in no synced folder")
				return actions
			}
		}
		if command := c.triggerCommand(run, script); command != "" {
			if privileged {
				command = "sudo bash -c " + shellescape.Quote(command)
			}
			actions = append(actions, newMap(at).set("in", newText("guest", at)).set("command", newText(command, run.at)))
		}
	}
	return actions
}

func (c *converter) triggerCommand(run *value, script string) string {
	var command string
	for name, v := range run.take("env").fields() {
		command += "export " + name + "=" + shellescape.Quote(v.text) + "; "
	}
	args, inline := c.shellArgs(run.take("args")).strings(), run.take("inline").String()
	c.noteUnsupported(run, "trigger: ")
	switch {
	case strings.HasPrefix(script, "~/"):
		return command + "~/" + shellescape.QuoteCommand(append([]string{script[2:]}, args...))
	case script != "":
		return command + shellescape.QuoteCommand(append([]string{script}, args...))
	case strings.TrimSpace(inline) == "":
		return ""
	case len(args) > 0:
		command += "set -- " + shellescape.QuoteCommand(args) + "; "
	}
	if regexp.MustCompile(`(^|[\s;&|'"])vagrant\s+[a-z-]+`).MatchString(inline) {
		c.note(run.at, "this command seems to call vagrant, which does not know mctl's machines")
	}
	return command + dedentScript(inline)
}

func echo(message *value) *value {
	return newText("echo "+shellescape.Quote(strings.TrimSpace(message.text)), message.at)
}

func (c *converter) hooksValue(hooks []*hook) *value {
	var list []*value
	taken := map[string]bool{}
	for _, h := range hooks {
		at, event := h.spec.at, h.spec.get("event")
		v := newMap(at)
		if name := stepName(h.name); name != "" {
			name = unique(name, "-", func(name string) bool { return taken[name] })
			taken[name] = true
			v.set("name", newText(name, at))
		}
		v.set("event", event)
		if forLab := event.text == "after_up" || event.text == "after_provision"; !forLab || h.spec.get("in") != nil {
			v.set("hosts", c.hostsValue(h.machines, at))
		} else if len(c.machines) > 1 {
			c.note(cmp.Or(h.spec.get("command").at, at), "%s runs once for the whole lab, not after each machine", event)
		}
		list = append(list, v.merge(h.spec))
	}
	return newList(list...)
}
