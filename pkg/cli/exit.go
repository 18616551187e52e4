package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/remedy"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/hook"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
)

// The exit codes. Scripts rely on them, so they must not change.
const (
	exitDone     = 0
	exitFailure  = 1
	exitUsage    = 2
	exitNotReady = 3
	exitStep     = 4
	exitLocked   = 5
	// ExitInterrupted is the exit code after a signal.
	ExitInterrupted = 130
)

// A remoteStatus is the exit status of a command in a guest. mctl exits with it and prints nothing.
type remoteStatus int

func (s remoteStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// report prints a command's error and returns its exit code.
func report(ctx context.Context, stderr io.Writer, err error) int {
	if status, ok := errors.AsType[remoteStatus](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		return exitDone
	case ctx.Err() != nil:
		if test, ok := errors.AsType[lab.InterruptedTest](err); ok {
			fmt.Fprintln(stderr, "mctl:", test)
		} else {
			fmt.Fprintln(stderr, "mctl: interrupted; the same command again finishes the job")
		}
		return ExitInterrupted
	case has[machinefile.Problems](err):
		fmt.Fprintln(stderr, err) // each line begins with a position, as editors expect
	default:
		fmt.Fprintln(stderr, "mctl:", err)
	}
	switch {
	case has[usage.Error](err):
		return exitUsage
	case has[lab.NotReadyError](err):
		return exitNotReady
	case has[*step.Error](err) || has[*hook.Error](err):
		return exitStep
	case has[*state.LockedError](err):
		return exitLocked
	}
	return exitFailure
}

// A failure is an error as --json prints it: one line, which also ends a stream of events. Scripts
// rely on its fields.
type failure struct {
	Time     string    `json:"time"`
	Event    string    `json:"event"`
	Message  string    `json:"message"`
	ExitCode int       `json:"exit_code"`
	Fix      string    `json:"fix,omitempty"`
	Problems []problem `json:"problems,omitempty"`
}

type problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Path    string `json:"path"`
	Message string `json:"message"`
}

func reportJSON(stdout io.Writer, err error, code int) {
	if code == exitDone || has[remoteStatus](err) {
		return
	}
	f := failure{Time: time.Now().UTC().Format(ui.TimeLayout), Event: "error", ExitCode: code}
	f.Message, f.Fix = remedy.Split(err)
	if code == ExitInterrupted {
		f.Message = "interrupted"
	}
	problems, _ := errors.AsType[machinefile.Problems](err)
	for _, p := range problems {
		f.Problems = append(f.Problems, problem(p))
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(f) // stderr has it too
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
