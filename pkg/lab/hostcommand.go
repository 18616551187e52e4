package lab

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
	"mctl/pkg/step/ansible"
	"mctl/pkg/system"
)

// CheckHostCommand fails if a test's command cannot be run.
func CheckHostCommand(ctx context.Context, f Folder, words []string) error {
	_, err := hostCommand(ctx, f, words)
	return err
}

func hostCommand(ctx context.Context, f Folder, words []string) (*exec.Cmd, error) {
	program := words[0]
	if strings.Contains(program, "/") {
		program = f.Abs(program)
	}
	if _, err := exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("the command cannot be run: %w", err)
	}
	command := exec.CommandContext(ctx, program, words[1:]...)
	command.Dir = f.Dir
	// It gets a session, so that its children can be ended with it.
	command.SysProcAttr = system.EndWithParent(&syscall.SysProcAttr{Setsid: true}, syscall.SIGTERM)
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) }
	command.WaitDelay = 5 * time.Second
	return command, nil
}

// RunHostCommand runs a test's command where mctl was started, with the paths of the lab's files in its environment.
func RunHostCommand(ctx context.Context, f Folder, environ, words []string) error {
	const name = "command"
	command, err := hostCommand(ctx, f, words)
	if err != nil {
		return err
	}
	if command.Env, err = withLabFiles(ctx, f, environ); err != nil {
		return err
	}
	output := &ssh.Lines{Each: func(line string) { f.Emit(event.Event{Kind: event.Output, Name: name, Message: line}) }}
	log, err := f.State.CreateCommandLog()
	if err != nil {
		return err
	}
	defer log.Close()
	command.Stdout = io.MultiWriter(output, log)
	command.Stderr = command.Stdout
	f.Emit(event.Event{Kind: event.Step, Name: name})
	started := time.Now()
	// The parent-death signal follows the thread that started the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	f.State.Note("the command began")
	err = runAndEndChildren(command)
	f.State.Note("the command ended")
	output.Flush()
	// A process that it has left behind may hold its output open.
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		f.Emit(event.Event{Kind: event.StepDone, Name: name, Elapsed: time.Since(started)})
		return nil
	}
	f.Emit(event.Event{Kind: event.StepFailed, Name: name, Message: err.Error(), Elapsed: time.Since(started)})
	return &step.Error{Step: name, Err: err, Log: log.Name(), Unrecorded: true}
}

// CommandMarker is the variable by which the processes of a test's command are known. An mctl among them
// takes it out of its environment, since the daemons that it starts serve other labs too.
const CommandMarker = "MCTL_TEST_COMMAND"

//go:embed hostcommand.sh
var watchdogScript string

// runAndEndChildren runs a command beside a watchdog, which outlives this process if that is killed.
func runAndEndChildren(command *exec.Cmd) error {
	marker := CommandMarker + "=" + NewID()
	watchdog := exec.CommandContext(context.Background(), "/bin/sh", "-c", watchdogScript, "mctl-watchdog", marker)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return err
	}
	defer func() { _, _ = input.Close(), watchdog.Wait() }()
	command.Env = append(command.Env, marker)
	if err := command.Start(); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(input, command.Process.Pid) // without its watchdog the command is still worth running
	return command.Wait()
}

// withLabFiles writes the lab's inventory and ssh_config, and adds their paths to an environment.
func withLabFiles(ctx context.Context, f Folder, environ []string) ([]string, error) {
	inventory, err := Inventory(ctx, f)
	if err != nil {
		return nil, err
	}
	config, err := SSHConfig(ctx, f, nil)
	if err != nil {
		return nil, err
	}
	inventoryPath, err := f.State.SaveForCommand("inventory.yaml", inventory)
	if err != nil {
		return nil, err
	}
	forAnsible, err := ansible.ForCommand(f.Dir, environ, inventoryPath)
	if err != nil {
		return nil, err
	}
	configPath, err := f.State.SaveForCommand("ssh_config", []byte(config))
	return append(slices.Concat(environ, forAnsible), "MCTL_SSH_CONFIG="+configPath, "MCTL_FILE="+f.File.File), err
}
