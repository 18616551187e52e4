package machinefile

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/model"
)

func ansibleDefaultsReader() Reader[ansibleSpec] {
	ofOneStep := []string{"playbook", "limit", "start_at_task"}
	r := ansibleReader()
	r.shape = r.shape.without(ofOneStep...)
	return refine(r, func(s scope, n *node, defaults ansibleSpec) ansibleSpec {
		for _, key := range ofOneStep {
			if n.get(key) != nil {
				s.addf(n.at(key), `%q belongs in a step under "provision"; this "ansible" has the defaults of all steps`, key)
			}
		}
		return defaults
	})
}

// NewAnsibleKind is NewStepKind for the step whose settings are read over the lab's defaults.
func NewAnsibleKind(kind Kind, doc string, action func(*Ansible) Action) StepKind {
	r := ansibleReader()
	overDefaults := Reader[ansibleSpec]{r.shape, func(s scope, n *node) (ansibleSpec, bool) {
		if playbook := n.get("playbook"); !n.hasKey("playbook") || playbook != nil && playbook.kind == listNode && len(playbook.items) == 0 {
			s.addf(&n.place, `"playbook" is missing`)
		}
		return r.read(s, merge(s.root.get("ansible"), n))
	}}
	return StepKind{kind, field(kind.Key, doc, overDefaults, func(s *stepSpec, v ansibleSpec) {
		s.Kind, s.Action, s.limit, s.confined = kind, action(&v.Ansible), v.limit, &v.Confined
	})}
}

// extraVars is either of the two forms of extra_vars.
type extraVars struct {
	vars model.Vars
	file string
}

func extraVarsReader() Reader[extraVars] {
	const noun = "a map of variables, or a file's path"
	file := fileIn(stepFile, noun, func(text string, locate func(string) string) (extraVars, error) {
		return extraVars{file: locate(strings.TrimPrefix(text, "@"))}, nil
	})
	return Reader[extraVars]{file.as(mapOrScalarForm).shape, func(s scope, n *node) (extraVars, bool) {
		if n.kind == mapNode {
			return extraVars{vars: s.vars(n)}, true
		}
		return file.read(s, n)
	}}
}

// fileEndingIn reads the path of a file that Ansible judges by its name.
func fileEndingIn(extensions ...string) Reader[string] {
	return fileIn(stepFile, "a file's path", func(text string, locate func(string) string) (string, error) {
		if !slices.Contains(extensions, filepath.Ext(text)) {
			return "", fmt.Errorf("Ansible reads %s only if its name ends in %s", quote(text), strings.Join(extensions, " or "))
		}
		return locate(text), nil
	})
}

func parseVaultID(text string, locate func(string) string) (VaultID, error) {
	label, source, labelled := strings.Cut(text, "@")
	if !labelled || strings.Contains(label, "/") {
		label, source = "", text
	}
	if source == "" || checkLabel(text) != nil {
		return VaultID{}, fmt.Errorf("expected a vault id such as dev@password.txt or dev@prompt, found %s", quote(text))
	}
	if source != VaultPrompt {
		source = locate(source)
	}
	return VaultID{label, source}, nil
}

// parseCommand tells a path from a name on PATH as a shell does.
func parseCommand(text string, locate func(string) string) (string, error) {
	if strings.Contains(text, "/") {
		return locate(text), nil
	}
	return text, checkLabel(text)
}

func parseVerbosity(text string) (int, error) {
	const most = 6
	word := strings.ToLower(strings.TrimSpace(text))
	if letters := strings.TrimPrefix(word, "-"); letters != "" && len(letters) <= most && strings.Trim(letters, "v") == "" {
		return len(letters), nil
	}
	switch value := inferType(word).(type) {
	case bool:
		if value {
			return 1, nil
		}
		return 0, nil
	case int64:
		if 0 <= value && value <= most {
			return int(value), nil
		}
	}
	return 0, fmt.Errorf(`expected true, a level from 0 to %d, or letters such as "vvv", found %s`, most, quote(text))
}

func checkRawArgument(text string) error {
	if text == "--" {
		return errors.New(`"--" would turn the options that follow into playbooks; list further playbooks under "playbook"`)
	}
	return checkArgument(text)
}
