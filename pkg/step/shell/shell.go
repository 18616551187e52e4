// Package shell is the step that runs a script in each guest.
package shell

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mctl/pkg/guest"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
)

// An Action runs a script in each guest.
type Action struct {
	Inline     string
	Path       string // absolute; set instead of Inline
	Args       []string
	Env        map[string]string
	Privileged bool
	Reboot     bool // afterwards, and wait until the machine is ready
}

// Kind is the step with the key shell.
var Kind = step.NewKind(machinefile.Kind{Key: "shell", InGuests: true}, "Runs a script in each guest; text alone is the script.",
	machinefile.Object(Action{Privileged: true},
		machinefile.Field("inline", "The script itself.",
			machinefile.Command("a script"), func(a *Action, v string) { a.Inline = v }),
		machinefile.Field("path", "The script's file on the host.",
			machinefile.FilePath(), func(a *Action, v string) { a.Path = v }),
		machinefile.Field("args", "The script's arguments.",
			machinefile.Arguments(), func(a *Action, v []string) { a.Args = v }),
		machinefile.Field("env", "Environment variables for the script.",
			machinefile.Environment(), func(a *Action, v map[string]string) { a.Env = v }),
		machinefile.Field("privileged", "Whether the script runs as root. Default: true.",
			machinefile.Boolean(), func(a *Action, v bool) { a.Privileged = v }),
		machinefile.Field("reboot", "Whether to reboot afterwards, and wait until the machine is ready. Default: false.",
			machinefile.Boolean(), func(a *Action, v bool) { a.Reboot = v }),
	).Checked(checkScript).Abbreviated("inline"))

// checkScript makes sure that the step has one script, or only reboots.
func checkScript(a Action, hasKey func(string) bool) error {
	switch {
	case a.Inline != "" && a.Path != "":
		return errors.New(`give either "inline" or "path", not both`)
	case hasKey("inline"), hasKey("path"):
	case !a.Reboot, len(a.Args) > 0, len(a.Env) > 0:
		return errors.New(`there is no script; give "inline" or "path"`)
	}
	return nil
}

// Identity returns what tells an unnamed step from other shell steps.
func (a Action) Identity(paths func(...string) string) []string {
	return []string{a.Inline, paths(a.Path), fmt.Sprintf("%q %q", a.Args, a.Env), fmt.Sprint(a.Privileged, a.Reboot)}
}

// Inputs are the step's settings, and its script's file.
func (a Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, _ error) {
	if a.Path != "" {
		in.Named = []string{a.Path}
	}
	a.Path = p.Label(a.Path)
	in.Definition = inputs.JSON(a)
	return in, nil
}

// Run runs the script in each machine.
func (a Action) Run(ctx context.Context, env *step.Env) error {
	script, err := a.script()
	if err != nil {
		return err
	}
	return env.InGuests(ctx, func(ctx context.Context, g *step.Guest) error {
		if a.Reboot {
			return a.runAndReboot(ctx, env, g, script)
		}
		return a.runScript(ctx, env, g, script)
	})
}

// script returns the text as a guest needs it, whatever an editor on Windows has done to it.
func (a Action) script() (string, error) {
	data := []byte(a.Inline)
	if a.Path != "" {
		var err error
		if data, err = os.ReadFile(a.Path); err != nil {
			return "", err
		}
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("the script is not text: copy a program with a file step, and run it from a shell step")
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

func (a Action) runScript(ctx context.Context, env *step.Env, g *step.Guest, script string) error {
	return g.Do(ctx, func(ctx context.Context, client *ssh.Client) error {
		show := func(line string) { env.Show(g.Machine, line) }
		stdout, stderr := &ssh.Lines{Each: show}, &ssh.Lines{Each: show}
		defer stderr.Flush()
		defer stdout.Flush()

		job := ssh.ScriptJob(script, a.Args)
		job.Env, job.Stdout, job.Stderr = map[string]string{}, stdout, stderr
		maps.Copy(job.Env, a.Env)
		job.Env["MCTL_MACHINE"] = g.Machine
		line := ssh.JobShell
		if a.Privileged {
			line = guest.AsRoot(g.User, line)
		}
		err := client.RunJob(ctx, line, job)
		if _, ran := errors.AsType[*ssh.ExitError](err); err != nil && !ran {
			return fmt.Errorf("%w (if the script reboots the machine, give the step `reboot: true`)", err)
		}
		return err
	})
}
