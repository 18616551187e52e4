package machinefile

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
	const noun = "a map of environment variables"
	value := checked("text", checkArgument)
	return reader[map[string]string]{shape{form: mapForm, noun: noun, item: &value.shape}, func(s scope, n *node) (map[string]string, bool) {
		if n.kind != mapNode {
			s.mismatch(n, noun)
			return nil, false
		}
		env := make(map[string]string, len(n.entries))
		for _, e := range n.entries {
			if err := checkVariableName(e.key); err != nil {
				s.addError(e.at, err)
			}
			if e.value.kind == nullNode {
				env[e.key] = e.value.text
			} else {
				env[e.key], _ = value.read(s, e.value)
			}
		}
		return env, true
	}}
}
