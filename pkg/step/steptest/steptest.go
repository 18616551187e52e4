// Package steptest runs steps on sshds of this host, for the tests of the kinds of step.
package steptest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/fault"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

// A Bench is a lab whose machines are sshds.
type Bench struct {
	*testing.T
	File    *machinefile.Lab // its folder is one that all the machines see
	Servers map[string]*sshtest.Server
	Options step.Options
	// Unrecorded runs every step, and leaves the records alone.
	Unrecorded bool
	// AwaitReady stands in for the readiness checks after a reboot.
	AwaitReady func() error

	folder  *state.Run
	runtime string

	mu     sync.Mutex
	events []event.Event
}

// New returns a bench with these machines. The test runs beside others, and not at all under -short.
func New(t *testing.T, machines ...string) *Bench {
	if testing.Short() {
		t.Skip("it starts sshd")
	}
	t.Parallel()
	b := &Bench{T: t, File: &machinefile.Lab{Dir: t.TempDir()}, Servers: map[string]*sshtest.Server{}}
	b.folder = state.At(b.File.Dir).NewRun(time.Now())
	short, err := os.MkdirTemp("", "m") // for sockets
	b.OK(err)
	b.runtime = short
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	for _, name := range machines {
		b.Servers[name] = sshtest.New(t)
		b.File.Machines = append(b.File.Machines, machinefile.Machine{Name: name, BootTimeout: 2 * time.Minute})
		b.OK(state.At(b.File.Dir).CreateMachine(state.Machine{Spec: model.Spec{Name: name, UUID: name}, HasDisk: true}))
	}
	return b
}

// Add adds a step for all the machines. The result may be changed until the next is added.
func (b *Bench) Add(name string, kind machinefile.StepKind, action machinefile.Action) *machinefile.Step {
	b.File.Steps = append(b.File.Steps, machinefile.Step{Name: name, Kind: kind.Kind, Action: action, Hosts: machinefile.Names(b.File.Machines)})
	return &b.File.Steps[len(b.File.Steps)-1]
}

// Provision runs the steps that are due.
func (b *Bench) Provision(ctx context.Context) error {
	runner := &step.Runner{
		Project: step.Project{File: b.File, Environ: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.runtime, "ANSIBLE_GATHERING=explicit"}},
		Options: b.Options, Guests: guests{b}, State: state.At(b.File.Dir), Folder: b.folder, Runtime: state.Runtime(b.runtime),
		Emit: func(e event.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.events = append(b.events, e)
		},
	}
	defer runner.Disconnect(ctx)
	in := plan.Input{File: b.File, Machines: map[string]plan.Machine{}, Steps: b.File.Steps, Due: step.Choice{Again: b.Unrecorded}.Due}
	for _, name := range machinefile.Names(b.File.Machines) {
		endpoint := b.Servers[name].Endpoint
		endpoint.User = "tester"
		runner.Hosts = append(runner.Hosts, guest.Host{Name: name, SSH: endpoint})
		in.Targets, in.Machines[name] = append(in.Targets, name), plan.Machine{Name: name, Record: b.record(name)}
	}
	for batch := range plan.Batches(plan.Make(in).Provision(false)) {
		var jobs []step.Job
		for _, op := range batch {
			jobs = append(jobs, step.Job{Step: op.Step, Machines: op.Machines, Recorded: !b.Unrecorded})
		}
		if _, err := runner.Run(ctx, jobs...); err != nil {
			return err
		}
	}
	return nil
}

// Passes provisions, which must succeed.
func (b *Bench) Passes() {
	b.Helper()
	b.OK(b.Provision(b.Context()))
}

// Fails provisions, which must end in a step's failure for that reason.
func (b *Bench) Fails(reason string) {
	b.Helper()
	err := b.Provision(b.Context())
	if failure, is := errors.AsType[*step.Error](err); !is || !strings.Contains(failure.Err.Error(), reason) {
		b.Fatalf("got %v, want a step's failure with %q", err, reason)
	}
}

// Said returns the messages of one kind about a machine, or with "" about any.
func (b *Bench) Said(kind event.Kind, machine string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var text strings.Builder
	for _, e := range b.events {
		if e.Kind == kind && (machine == "" || e.Machine == machine) {
			text.WriteString(e.Message)
		}
	}
	return text.String()
}

// Had lists the steps that each machine has passed.
func (b *Bench) Had() string {
	var all []string
	for _, name := range machinefile.Names(b.File.Machines) {
		all = append(all, name+"="+strings.Join(b.record(name).Provisioned, ","))
	}
	return strings.Join(all, " ")
}

func (b *Bench) record(name string) state.Machine {
	record, err := state.At(b.File.Dir).Machine(name)
	b.OK(err)
	return record
}

// OK ends the test on an error.
func (b *Bench) OK(err error) {
	b.Helper()
	if err != nil {
		b.Fatalf("%v\n%s", err, b.Said(event.Output, ""))
	}
}

// Equal compares two texts.
func (b *Bench) Equal(got, want string) {
	b.Helper()
	if got != want {
		b.Errorf("\n got: %q\nwant: %q", got, want)
	}
}

// Write makes a file in the lab's folder, and returns its path.
func (b *Bench) Write(name, text string) string {
	path := filepath.Join(b.File.Dir, name)
	b.OK(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	return path
}

// Read returns a file's content.
func (b *Bench) Read(path ...string) string {
	b.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	b.OK(err)
	return string(data)
}

// guests are never lost, never move, and have no synced folders.
type guests struct{ bench *Bench }

func (g guests) Login(ctx context.Context, name string) (*ssh.Client, error) {
	return g.bench.Servers[name].Login(ctx)
}

func (guests) During(ctx context.Context, _ string, work func(context.Context) error) error {
	return work(ctx)
}

func (g guests) AwaitReady(context.Context, string) error             { return g.bench.AwaitReady() }
func (guests) AwaitLoss(context.Context, string, func() bool) error   { return nil }
func (guests) WhyUnreachable(context.Context, string) error           { return nil }
func (guests) Relocate(_ context.Context, host guest.Host) guest.Host { return host }
func (guests) Sync(context.Context, []string) error                   { return nil }
func (guests) ChangeFaults(context.Context, fault.Request) ([]string, error) {
	return nil, errors.ErrUnsupported
}

func (guests) Share(context.Context, []string) error { return nil }
