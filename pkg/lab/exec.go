package lab

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/guest"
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

// Exec runs a command on machines side by side. It takes no lock. If the
// command fails on any, it returns an error beside the results.
func (l *Lab) Exec(ctx context.Context, o ExecOptions) ([]ExecResult, error) {
	// A target that is not running fails by itself, like any other.
	chosen, err := l.running(ctx, o.Targets)
	if len(chosen) == 0 {
		return nil, err
	}
	emit := l.Emit
	if o.Capture {
		emit = func(event.Event) {}
	}
	results := make([]ExecResult, len(chosen))
	failures := l.visitEach(ctx, emit, names(chosen), "done", func(ctx context.Context, i int) (err error) {
		results[i], err = l.execOn(ctx, chosen[i], o)
		return err
	})
	for i, failure := range failures {
		if exit, ran := errors.AsType[*ssh.ExitError](failure); ran {
			results[i].Status = exit.Status
		} else if failure != nil {
			results[i].Status, results[i].Error = statusNotRun, failure.Error()
		}
	}
	if errors.Join(failures...) == nil || ctx.Err() != nil {
		return results, ctx.Err()
	}
	var failed []string
	for _, result := range results {
		if result.Status != 0 {
			failed = append(failed, result.Machine)
		}
	}
	return results, fmt.Errorf("the command failed on %s", strings.Join(failed, ", "))
}

func (l *Lab) execOn(ctx context.Context, m machine, o ExecOptions) (ExecResult, error) {
	job := ssh.ProgramJob(o.Command)
	if len(o.Command) == 1 {
		job = ssh.LineJob(o.Command[0])
	}
	var stdout, stderr strings.Builder
	job.Env, job.Stdout, job.Stderr = map[string]string{"MCTL_MACHINE": m.name}, &stdout, &stderr
	if !o.Capture {
		out, errs := outputLines(l.Emit, m.name), outputLines(o.EmitStderr, m.name)
		defer errs.Flush()
		defer out.Flush()
		job.Stdout, job.Stderr = out, errs
	}
	shell := ssh.JobShell
	if o.Sudo {
		shell = guest.AsRoot(m.record.User, shell)
	}
	err := l.visit(ctx, m, func(client *ssh.Client) error { return client.RunJob(ctx, shell, job) })
	return ExecResult{Machine: m.name, Stdout: stdout.String(), Stderr: stderr.String()}, err
}

func outputLines(emit event.Sink, machine string) *ssh.Lines {
	return &ssh.Lines{Each: func(line string) { emit(event.Event{Kind: event.Output, Machine: machine, Message: line}) }}
}
