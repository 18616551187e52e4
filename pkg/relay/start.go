package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const startTimeout = time.Minute

// A report is a new helper's one answer to the process that started it.
type report struct{ Error string }

// start runs a helper and returns once it serves c.
func start(ctx context.Context, c config) (err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Home.clear())
		}
	}()
	cmd, answer, err := spawn(c)
	if err != nil {
		return fmt.Errorf("starting the helper %s: %w", c.Home.Name, err)
	}
	defer answer.Close()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { answer.Close() })()

	var r report
	err = json.NewDecoder(answer).Decode(&r)
	if err == nil && r.Error == "" {
		return cmd.Process.Release()
	}
	_ = cmd.Process.Kill() // it may have exited by itself
	_ = cmd.Wait()         // the status is in cmd.ProcessState
	switch {
	case r.Error != "":
		return errors.New(r.Error)
	case ctx.Err() != nil:
		return fmt.Errorf("waiting for the helper %s to start: %w", c.Home.Name, ctx.Err())
	}
	said, _ := os.ReadFile(c.Home.log())
	return fmt.Errorf("the helper %s ended as it started (%s): %s", c.Home.Name, cmd.ProcessState, strings.TrimSpace(string(said)))
}

// spawn starts the process, in a session of its own and with none of this
// one's streams, and returns the pipe on which it will report.
func spawn(c config) (*exec.Cmd, *os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	log, err := os.OpenFile(c.Home.log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	answer, stdout, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer stdout.Close()

	cmd := &exec.Cmd{
		Path: self, Args: []string{os.Args[0], Command, c.Home.Name}, Dir: "/",
		Env:    append(os.Environ(), labelVariable+c.label),
		Stdout: stdout, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		answer.Close()
		return nil, nil, err
	}
	defer stdin.Close()
	_ = json.NewEncoder(stdin).Encode(c) // a helper that did not get it says so, or has ended
	return cmd, answer, nil
}
