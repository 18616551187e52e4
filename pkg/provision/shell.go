package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
)

func (r *run) shell(step string, shell machinefile.Shell) (guestWork, error) {
	text, err := scriptText(shell)
	if err != nil {
		return nil, err
	}
	script := r.watched(func(ctx context.Context, v *connection) error { return r.script(ctx, v, step, shell, text) })
	if !shell.Reboot {
		return script, nil
	}
	if text == "" {
		script = nil
	}
	return func(ctx context.Context, v *connection) error { return r.rebootAfter(ctx, v, script) }, nil
}

// scriptText returns the script as a guest needs it, whatever an editor on
// Windows has done to it.
func scriptText(shell machinefile.Shell) (string, error) {
	data := []byte(shell.Inline)
	if shell.Path != "" {
		var err error
		if data, err = os.ReadFile(shell.Path); err != nil {
			return "", err
		}
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("the script is not text: copy a program with a file step, and run it from a shell step")
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

func (r *run) script(ctx context.Context, v *connection, step string, shell machinefile.Shell, text string) error {
	client, err := v.connect(ctx)
	if err != nil {
		return err
	}
	show := func(line string) {
		r.Emit(event.Event{Kind: event.Output, Name: step, Machine: v.machine, Message: line})
		// A full disk must not stop the step.
		_, _ = r.log.WriteString(v.machine + ": " + colors.ReplaceAllString(line, ""))
	}
	stdout, stderr := &ssh.Lines{Each: show}, &ssh.Lines{Each: show}
	defer stderr.Flush()
	defer stdout.Flush()

	job := ssh.ScriptJob(text, shell.Args)
	job.Env, job.Stdout, job.Stderr = map[string]string{}, stdout, stderr
	maps.Copy(job.Env, shell.Env)
	job.Env["MCTL_MACHINE"] = v.machine
	line := ssh.JobShell
	if shell.Privileged {
		line = guest.AsRoot(v.user, line)
	}
	err = client.RunJob(ctx, line, job)
	if _, ran := errors.AsType[*ssh.ExitError](err); err != nil && !ran {
		return fmt.Errorf("%w (if the script reboots the machine, give the step `reboot: true`)", err)
	}
	return err
}
