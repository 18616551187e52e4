package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
)

// statusNotRun stands for the status of a command that has none, as in OpenSSH.
const statusNotRun = 255

// ExecOptions are the choices of an exec.
type ExecOptions struct {
	Targets []string
	// Command is a line for the shell if it is one word, and otherwise a program
	// with its arguments.
	Command []string
	Sudo    bool
	// Capture puts the output into the results, and emits nothing. Without it,
	// stdout comes as events, and the events for stderr go to EmitStderr.
	Capture    bool
	EmitStderr event.Sink
}

// An ExecResult is how a command went on one machine. Its JSON form is a contract.
type ExecResult struct {
	Machine string `json:"machine"`
	Status  int    `json:"status"`
	Stdout  string `json:"stdout"`
	Stderr  string `json:"stderr"`
	// Error says why the command has no status of its own, or is empty.
	Error string `json:"error"`
}

// Exec runs a command on machines side by side. If the
// command fails on any, it returns an error beside the results.
func Exec(ctx context.Context, f Folder, o ExecOptions) ([]ExecResult, error) {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	// A target that is not running fails by itself, like any other.
	chosen, err := l.running(ctx, o.Targets)
	if len(chosen) == 0 {
		return nil, err
	}
	emit := l.Emit
	if o.Capture {
		emit = event.Discard
	}
	names, results := plan.Names(chosen), make([]ExecResult, len(chosen))
	outcomes := l.onEach(ctx, names, "done", emit, func(ctx context.Context, name string, login overSSH) (err error) {
		results[slices.Index(names, name)], err = l.execOn(ctx, l.Machine(name), login, o)
		return err
	})
	var failed []string
	for i, outcome := range outcomes {
		results[i].Machine = outcome.Machine
		if outcome.Err == nil || ctx.Err() != nil {
			continue
		}
		failed = append(failed, outcome.Machine)
		if exit, ran := errors.AsType[*ssh.ExitError](outcome.Err); ran {
			results[i].Status = exit.Status
		} else {
			results[i].Status, results[i].Error = statusNotRun, outcome.Err.Error()
		}
	}
	if len(failed) == 0 {
		return results, ctx.Err()
	}
	return results, fmt.Errorf("the command failed on %s", strings.Join(failed, ", "))
}

func (l *Lab) execOn(ctx context.Context, m plan.Machine, login overSSH, o ExecOptions) (ExecResult, error) {
	job := ssh.ProgramJob(o.Command)
	if len(o.Command) == 1 {
		job = ssh.LineJob(o.Command[0])
	}
	var stdout, stderr strings.Builder
	job.Env, job.Stdout, job.Stderr = map[string]string{"MCTL_MACHINE": m.Name}, &stdout, &stderr
	if !o.Capture {
		out, errs := outputLines(l.Emit, m.Name), outputLines(o.EmitStderr, m.Name)
		defer errs.Flush()
		defer out.Flush()
		job.Stdout, job.Stderr = out, errs
	}
	shell := ssh.JobShell
	if o.Sudo {
		shell = guest.AsRoot(m.Record.User, shell)
	}
	err := login(func(client *ssh.Client) error { return client.RunJob(ctx, shell, job) })
	return ExecResult{Stdout: stdout.String(), Stderr: stderr.String()}, err
}

func outputLines(emit event.Sink, machine string) *ssh.Lines {
	return &ssh.Lines{Each: func(line string) { emit(event.Event{Kind: event.Output, Machine: machine, Message: line}) }}
}
