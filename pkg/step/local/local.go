// Package local is the step that runs a command on the host, once for all of its machines.
package local

import (
	"context"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
	"mctl/pkg/step/ansible"
	"mctl/pkg/step/hook"
)

// An Action runs a command on the host.
type Action struct {
	Command string // for sh
}

// Kind is the step with the key local.
var Kind = step.NewKind(machinefile.Kind{Key: "local", ChangesHost: true, NotSerial: "a local step runs only once"},
	"Runs a command on the host, once; text alone is the command.",
	machinefile.Object(Action{},
		machinefile.Field("command", "The command, for sh.",
			machinefile.Command("a command"), func(a *Action, v string) { a.Command = v }),
	).Requiring("command").Abbreviated("command"))

// Identity returns what tells an unnamed step from other local steps.
func (a Action) Identity(func(...string) string) []string { return []string{a.Command} }

// Inputs are only the command, since mctl cannot see what that reads.
func (a Action) Inputs(context.Context, step.Project) (step.Inputs, error) {
	return step.Inputs{Definition: inputs.JSON(a)}, nil
}

// RunsOnHost returns the command.
func (a Action) RunsOnHost(step.Project) step.HostFiles {
	return step.HostFiles{Commands: []string{a.Command}}
}

// Run runs the command as a hook of the whole lab is run, with the same folder and variables.
func (a Action) Run(ctx context.Context, env *step.Env) error {
	inventory, err := ansible.WriteInventory(ctx, env)
	if err != nil {
		return err
	}
	forAnsible, err := ansible.ForCommand(env.File.Dir, env.Environ, inventory)
	if err != nil {
		return err
	}
	output := &ssh.Lines{Each: func(line string) { env.Show("", line) }}
	defer output.Flush()
	variables := append(hook.Variables(env.File, "step", env.Machines), forAnsible...)
	err = hook.OnHost(ctx, env.Project, a.Command, variables, output)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
