// Package ansible turns a Roster into an inventory, and runs ansible-playbook
// over it.
//
// The way to a machine is mctl's own: wrapper.bash decides SSH's command line, and
// mctl_connection.py the variables. In all else the user's configuration comes
// first: what this package prefers, such as forks and pipelining, applies only
// where neither the environment nor ansible.cfg sets a value.
package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"mctl/pkg/debuglog"
	"mctl/pkg/machinefile"
)

// A Run describes one ansible-playbook process.
type Run struct {
	// Ansible is the step, with Command as Locate returns it.
	machinefile.Ansible
	// Dir is the lab's folder, absolute. It is the working directory, so its ansible.cfg
	// applies, and its group_vars and host_vars apply to every playbook.
	Dir string
	// Inventory is the path of what Inventory returned. Steps that share it are of
	// one run of mctl, and install a requirements file once between them.
	Inventory string
	// GalaxyDir is the folder in which roles and collections are kept.
	GalaxyDir string
	Hosts     []string // all in the inventory
	// Limit names the hosts to run on, beside Ansible's implicit localhost; nil
	// means all. A --limit in the arguments can narrow it and cannot widen it.
	Limit   []string
	Args    []string // the user's further arguments, which win over the above
	Environ []string // the whole environment, as from os.Environ
	// ForWholeLab says that nothing narrows the run and no group is empty, so that playbooks which match no host are a mistake.
	ForWholeLab bool
	// NoChange makes Play return a *ChangedError if a task reports a change.
	NoChange bool
	// TempDir is a private folder, short enough to hold sockets, in which Play
	// makes and removes a folder of its own, and removes those of killed runs.
	TempDir string
	Stdin   *os.File // a terminal for prompts, or nil
	Color   bool
	// Output receives stdout and stderr as they are written, from one goroutine
	// at a time and never after Play has returned.
	Output io.Writer
	// Decrypted, if set, is given each file or value that Ansible decrypts, before a task can use it.
	Decrypted func(plaintext []byte) error
	Recorder  Recorder
}

// Play installs the step's requirements, runs the playbooks and waits for them.
// If ansible-playbook fails, the error is an *ExitError. If ctx ends first, so
// do Ansible and all that it started, and the error is ctx's. Either way the
// SSH connections in the run's folder are closed.
func (r Run) Play(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.Limit != nil && len(r.Limit) == 0 {
		// Ansible would take an empty limit for none.
		return errors.New("ansible-playbook has no machine to run on")
	}
	if r.Output == nil {
		r.Output = io.Discard
	}

	Sweep(r.TempDir)
	work, err := newWorkspace(r)
	if err != nil {
		return fmt.Errorf("preparing to run ansible-playbook: %w", err)
	}
	defer work.remove()
	defer closeMasters(work.sockets())

	stopWatching, err := r.watchVaults(ctx, work.callbacks())
	if err != nil {
		return fmt.Errorf("preparing to run ansible-playbook: %w", err)
	}
	defer stopWatching()

	env := r.environment(ctx, work)
	removeTemp, err := r.ownLocalTemp(env)
	if err != nil {
		return fmt.Errorf("preparing to run ansible-playbook: %w", err)
	}
	defer removeTemp()
	if err := r.separateFacts(work.caches(), env); err != nil {
		return fmt.Errorf("preparing the fact cache: %w", err)
	}
	if r.Accelerate == machinefile.Mitogen {
		if err := r.useMitogen(ctx, &work, env); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	if r.Galaxy != "" {
		if err := r.installRequirements(ctx, work, env); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}

	cmd := r.command(work, env)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = r.Dir, env.list(), work.inherited()
	started := time.Now()
	err = supervise(ctx, cmd, work.marker(), r.Stdin, r.Output)
	// Not the arguments, among which the user's own may hold a secret.
	debuglog.Result(ctx, "ansible-playbook", started, err, slog.String("command", r.Command), slog.String("inventory", r.Inventory))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.readRecord(work, env)

	report, reported := readReport(work.report())
	switch exit, failed := errors.AsType[*exec.ExitError](err); {
	case failed:
		return newExitError(exit, report.recap())
	case err != nil:
		return fmt.Errorf("running ansible-playbook: %w", err)
	case report.StartTask == startTaskPassedOver:
		return errors.New("Ansible found the task to start at and then did not run it, as ansible-core 2.20.3 does: use another release, or tags")
	case report.StartTask == startTaskMissing && r.StartAtTask != "" && r.Limit == nil && len(r.Args) == 0:
		return fmt.Errorf("no task ran, because none is named %q: correct `start_at_task`, which finds only tasks that are not behind an include", r.StartAtTask)
	case r.NoChange && !reported:
		return errors.New("Ansible ended without a recap, so it is not known whether a task made a change")
	case r.NoChange && len(report.Changes) > 0:
		return &ChangedError{report.Changes}
	case reported && !report.Matched && r.ForWholeLab:
		return errors.New("no play matched any machine: compare each play's `hosts` with `mctl inventory`")
	case reported && !report.Matched:
		r.warn("no play matched any machine, so nothing was done: compare each play's `hosts` with `mctl inventory`")
	}
	return nil
}

func (r Run) warn(format string, args ...any) {
	fmt.Fprintf(r.Output, "mctl: warning: "+format+"\n", args...)
}
