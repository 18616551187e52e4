package hook

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/step"
	"mctl/pkg/tasks"
)

// An Action is the hooks of one event.
type Action struct {
	Runner Runner
	Event  model.HookEvent
}

// Inputs are the hooks' settings, the scripts that they name, and what they are told of the lab.
func (a Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, _ error) {
	hooks := p.File.HooksOf(a.Event)
	in.Settings = map[string]string{"the " + string(a.Event) + " hooks": inputs.Digest(inputs.JSON(hooks))}
	if len(hooks) == 0 {
		return in, nil
	}
	in.Add(p.Vars())
	in.Settings["the groups"] = p.Groups()
	for _, h := range hooks {
		if !h.InGuest { // it runs again in a restored lab, with that lab's variables
			in.Named = append(in.Named, scripts(h.Command, p.File.Dir)...)
			continue
		}
		ports, fixed := p.Ports()
		switch {
		case ofOneLab.MatchString(h.Command), strings.Contains(h.Command, prefix+"PORT_") && !fixed:
			return in, fmt.Errorf("hook %s gives its guest a port or a path that no other lab has", h.Name)
		case strings.Contains(h.Command, prefix+"PORT_"):
			in.Settings[step.ForwardedPorts] = ports
		}
		if strings.Contains(h.Command, prefix+"LAB") {
			in.Settings["the lab's name"] = inputs.Digest(p.File.Name)
		}
		in.Mounted = p.Mounted() // the other folders are synced after these hooks
	}
	return in, nil
}

var (
	ofOneLab     = regexp.MustCompile(prefix + `SSH_(PORT|KEY)`)
	commandStart = regexp.MustCompile("[;&|(\n`]")
	runsItsWords = regexp.MustCompile(`^(\w+=.*|-.*|\.|source|exec|env|sudo|then|do|else|(.*/)?((ba|da|z)?sh|python[\d.]*|ruby|perl|node|ansible-playbook))$`)
)

// scripts returns the files that a command line runs as programs, or gives to an interpreter.
func scripts(line, dir string) (paths []string) {
	for _, command := range commandStart.Split(strings.ReplaceAll(line, "$"+prefix+"LAB_DIR", "."), -1) {
		words := strings.Fields(strings.NewReplacer(`"`, "", "'", "", ")", "").Replace(command))
		if i := slices.IndexFunc(words, func(word string) bool { return !runsItsWords.MatchString(word) }); i >= 0 {
			path := words[i]
			if !filepath.IsAbs(path) {
				path = filepath.Join(dir, path)
			}
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Run runs the hooks of one of the lab's events: on the host once, and in the machines side by side.
func (a Action) Run(ctx context.Context, env *step.Env) (err error) {
	r := a.Runner
	for _, h := range r.Lab.HooksOf(a.Event) {
		if h.InGuest {
			err = r.runInEach(ctx, h, env.Machines)
		} else {
			_, err = r.run(ctx, stored(h), "", labEnv(env.Machines))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Runner) runInEach(ctx context.Context, h machinefile.Hook, ready []string) error {
	machines := slices.DeleteFunc(slices.Clone(ready), func(name string) bool { return !slices.Contains(h.Hosts, name) })
	return tasks.Phase{Machines: machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		record, err := r.State.Machine(name)
		if err == nil {
			_, err = r.run(ctx, stored(h), name, append(r.envOf(plan.Machine{Name: name, Record: record}), labEnv(ready)...))
		}
		return err
	}).Err()
}
