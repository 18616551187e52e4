// Package provision is the second phase of a run: it takes the Roster that came
// out of the barrier and runs the lab's steps over it, one after another.
package provision

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/barrier"
	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A StepError says that a step ran and failed.
type StepError struct {
	Step string
	Err  error
	Log  string
	// OnRequest says that the step has `run: never`.
	OnRequest bool
	// Unrecorded says that the step is no part of provisioning, so that no `mctl up` runs it again.
	Unrecorded bool
}

func (e *StepError) Error() string {
	if e.Unrecorded {
		return fmt.Sprintf("step %s failed: %v\n  Its output is in %s", e.Step, e.Err, e.Log)
	}
	again := "mctl up"
	if e.OnRequest {
		again = "mctl provision --provision-with " + shellescape.Quote(e.Step)
	}
	advice := "The machines are still running, and `" + again + "` tries the step again."
	if errors.As(e.Err, new(*guest.LostError)) {
		advice = "Once `mctl status` shows the machine running, `" + again + "` tries the step again. `mctl reload -f` restarts one that is frozen."
	}
	return fmt.Sprintf("step %s failed: %v\n  %s Its output is in %s", e.Step, e.Err, advice, e.Log)
}

func (e *StepError) Unwrap() error { return e.Err }

// A Phase is the provisioning of one run.
type Phase struct {
	Choice
	Lab   *machinefile.Lab
	State state.Dir
	// Targets names the machines to provision. The inventory holds the roster's
	// other machines too.
	Targets []string
	// Unrecorded runs every step of Lab, whatever its `run` says, and neither reads nor writes the
	// machines' records of passed steps.
	Unrecorded bool
	// NoChange makes an Ansible step fail if one of its tasks reports a change.
	NoChange bool
	// Folder is made only if a step is due. Phases that run one after another may share it.
	Folder   *state.Run
	Guests   Guests
	Runtime  state.Runtime
	Environ  []string
	Terminal *os.File // for prompts; may be nil
	Color    bool
	Emit     event.Sink
	// Inputs, if set, is called before a step runs. Its result is recorded with the step.
	Inputs func(step string) (digest string)
	// Share, if set, brings the machines' shared folders into line. It is called after each step, and
	// between two machines of a serial one.
	Share func(ctx context.Context, machines []string) error
	// Checkpoint, if set, is called when a step has passed. It returns what is then to be done to
	// the lab, which may hold its guests still, or nil.
	Checkpoint func(step string) func() error
}

// Guests is what the steps need of a guest.Lab.
type Guests interface {
	Login(ctx context.Context, machine string) (*ssh.Client, error)
	AwaitReady(ctx context.Context, machine string) error
	Relocate(ctx context.Context, host guest.Host) guest.Host
	During(ctx context.Context, machine string, work func(context.Context) error) error
	AwaitLoss(ctx context.Context, machine string, waitedFor func() bool) error
	WhyUnreachable(ctx context.Context, machine string) error
}

// A run is a Phase under way.
type run struct {
	Phase
	hosts       []guest.Host // the ready machines
	log         *os.File
	keys        machinefile.StepKeys
	inventory   string                 // the latest one's path, once it is written
	inputs      string                 // of the step that is running
	connections map[string]*connection // by machine
}

// Run runs the steps that are due, and stops at the first that fails. It
// returns how long each took.
func (p Phase) Run(ctx context.Context, roster barrier.Roster) ([]event.Timing, error) {
	return p.runOn(ctx, roster.Hosts())
}

func (p Phase) runOn(ctx context.Context, hosts []guest.Host) (timings []event.Timing, err error) {
	if p.Unrecorded {
		p.With = nil
		for _, step := range p.Lab.Steps {
			p.With = append(p.With, step.Name)
		}
	}
	steps, err := p.Steps(p.Lab)
	if err != nil {
		return nil, err
	}
	r := &run{Phase: p, hosts: hosts, keys: p.Lab.StepKeys(), connections: map[string]*connection{}}
	for _, host := range hosts {
		r.connections[host.Name] = &connection{machine: host.Name, user: host.SSH.User, guests: p.Guests}
	}
	defer r.disconnect()
	defer func() {
		if len(timings) > 0 {
			r.relocate(ctx) // for `mctl status`
		}
	}()
	for batch := range batches(steps) {
		jobs, err := r.dueOf(batch)
		if err != nil {
			return timings, err
		}
		if len(jobs) == 0 {
			continue
		}
		if r.log == nil {
			if err := p.Folder.Create(); err != nil {
				return nil, err
			}
			if r.log, err = r.Folder.OpenLog(); err != nil {
				return nil, err
			}
			defer r.log.Close()
		}
		took, err := r.runJobs(ctx, jobs)
		ended := time.Now()
		err = r.shareAfter(ctx, err)
		if timings = append(timings, took...); len(took) > 0 {
			timings[len(timings)-1].Elapsed += time.Since(ended)
		}
		if err != nil {
			return timings, err
		}
		if save := r.checkpointAfter(jobs); save != nil {
			r.disconnect() // or each restored guest would have the session
			started := time.Now()
			err = save()
			timings = append(timings, event.Timing{Name: "checkpoint", Elapsed: time.Since(started)})
			if err != nil {
				return timings, err
			}
		}
	}
	return timings, nil
}

// checkpointAfter tells of every step that has passed. Only the last can have a checkpoint, since
// the lab was never as it is between two that ran side by side.
func (r *run) checkpointAfter(jobs []job) (save func() error) {
	for _, j := range jobs {
		if r.Checkpoint != nil {
			save = r.Checkpoint(j.step.Name)
		}
	}
	return save
}

// A job is a step with the machines that it is due on.
type job struct {
	step  machinefile.Step
	hosts []string
}

func (r *run) dueOf(steps []machinefile.Step) (jobs []job, err error) {
	for _, step := range steps {
		switch hosts, err := r.due(step); {
		case err != nil:
			return nil, err
		case len(hosts) == 0:
		case step.Ansible == nil && reachOf(r.AnsibleArgs) == none:
			r.Emit.Notice("step %s is not run: this run changes nothing, and only Ansible can pretend", step.Name)
		default:
			jobs = append(jobs, job{step, hosts})
		}
	}
	return jobs, nil
}

// relocate looks for each sshd that a step may have moved, and reports whether one has.
func (r *run) relocate(ctx context.Context) (moved bool) {
	for i, host := range r.hosts {
		r.hosts[i] = r.Guests.Relocate(ctx, host)
		moved = moved || r.hosts[i].SSH != host.SSH
	}
	return moved
}

// due returns the ready machines that the step is to run on.
func (r *run) due(step machinefile.Step) ([]string, error) {
	var names []string
	for _, host := range r.hosts {
		if !slices.Contains(step.Hosts, host.Name) || !slices.Contains(r.Targets, host.Name) {
			continue
		}
		if r.Unrecorded {
			names = append(names, host.Name)
			continue
		}
		record, err := r.State.Machine(host.Name)
		if err != nil {
			return nil, err
		}
		if r.Due(step, slices.Contains(record.Provisioned, r.keys.Of(step, host.Name))) {
			names = append(names, host.Name)
		}
	}
	return names, nil
}

func (r *run) step(ctx context.Context, step machinefile.Step, hosts []string) error {
	// Until the step has passed it counts as not done, so that the next `up`
	// takes it up again however this one ends.
	reach := whole
	if step.Ansible != nil {
		reach = reachOf(r.AnsibleArgs)
	}
	if reach == whole {
		if r.Inputs != nil {
			r.inputs = r.Inputs(step.Name)
		}
		if err := r.mark(step, hosts, notPassed); err != nil {
			return err
		}
	}
	r.Emit(event.Event{Kind: event.Step, Name: step.Name, Machines: hosts})
	started := time.Now()
	err := r.withRetries(ctx, step, hosts)
	if err == nil {
		r.Emit(event.Event{Kind: event.StepDone, Name: step.Name, Elapsed: time.Since(started)})
		if reach != whole || runsInGuests(step) { // inGuests marks as it goes
			return nil
		}
		return r.mark(step, hosts, passed)
	}
	r.Emit(event.Event{Kind: event.StepFailed, Name: step.Name, Message: err.Error(), Elapsed: time.Since(started)})
	err = &StepError{Step: step.Name, Err: err, Log: r.log.Name(), OnRequest: step.Run == machinefile.RunNever, Unrecorded: r.Unrecorded}
	if reach == part {
		err = errors.Join(err, r.mark(step, hosts, notPassed))
	}
	return err
}

// What mark records of a step.
const passed, notPassed = true, false

func (r *run) mark(step machinefile.Step, hosts []string, done bool) error {
	if r.Unrecorded {
		return nil
	}
	for _, name := range hosts {
		key := r.keys.Of(step, name)
		if err := r.State.UpdateMachine(name, func(m *state.Machine) {
			m.Provisioned = slices.DeleteFunc(m.Provisioned, func(s string) bool { return s == key })
			delete(m.Inputs, key)
			if done {
				m.Pass(key, r.inputs)
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// output returns a writer for what a step prints, which goes to the events and
// to the run's log.
func (r *run) output(step string) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		r.Emit(event.Event{Kind: event.Output, Name: step, Message: string(p)})
		// A full disk must not take the output off the screen, or stop the step.
		_, _ = r.log.Write(colors.ReplaceAll(p, nil))
		return len(p), nil
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
