package provision

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
	"mctl/pkg/state"
)

// A bench is a lab whose machines are sshd servers.
type bench struct {
	t *testing.T
	Phase
	servers map[string]*sshtest.Server
	shared  string // a folder that all the machines see

	mu     sync.Mutex
	events []event.Event

	awaitReady func() error
}

// loopbackGuests are sshds of this host, which are never lost and never move.
type loopbackGuests struct{ *bench }

func (g loopbackGuests) Login(ctx context.Context, name string) (*ssh.Client, error) {
	return g.servers[name].Login(ctx)
}
func (g loopbackGuests) AwaitReady(context.Context, string) error { return g.awaitReady() }
func (loopbackGuests) During(ctx context.Context, _ string, work func(context.Context) error) error {
	return work(ctx)
}
func (loopbackGuests) AwaitLoss(context.Context, string, func() bool) error   { return nil }
func (loopbackGuests) WhyUnreachable(context.Context, string) error           { return nil }
func (loopbackGuests) Relocate(_ context.Context, host guest.Host) guest.Host { return host }

func newBench(t *testing.T, machines ...string) *bench {
	b := &bench{t: t, servers: map[string]*sshtest.Server{}, shared: t.TempDir()}
	b.Phase = Phase{
		Lab: &machinefile.Lab{Dir: b.shared}, State: state.At(b.shared), Targets: machines, Guests: loopbackGuests{b},
		Emit: func(e event.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.events = append(b.events, e)
		},
	}
	for _, name := range machines {
		b.servers[name] = sshtest.New(t)
		b.Lab.Machines = append(b.Lab.Machines, machinefile.Machine{Name: name, BootTimeout: 2 * time.Minute})
		b.check(os.MkdirAll(filepath.Dir(b.State.KeyFile(name)), 0o700))
		b.check(b.State.SaveMachine(state.Machine{Spec: model.Spec{Name: name, UUID: name}}))
	}
	return b
}

func (b *bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%v\n%s", err, b.said(event.Output, ""))
	}
}

func (b *bench) add(step machinefile.Step) {
	if step.Hosts == nil {
		step.Hosts = b.Targets
	}
	b.Lab.Steps = append(b.Lab.Steps, step)
}

// inline adds a script that has the shared folder for $1.
func (b *bench) inline(name, text string) *machinefile.Step {
	b.add(machinefile.Step{Name: name, Shell: &machinefile.Shell{Inline: text, Args: []string{b.shared}}})
	return &b.Lab.Steps[len(b.Lab.Steps)-1]
}

func (b *bench) provision(ctx context.Context) error {
	var hosts []guest.Host
	for _, name := range b.Targets {
		hosts = append(hosts, guest.Host{Name: name, SSH: ssh.Endpoint{User: "tester"}})
	}
	b.Folder = b.State.NewRun(time.Now())
	_, err := b.runOn(ctx, hosts)
	return err
}

// fails provisions, which must end in a StepError for that reason.
func (b *bench) fails(reason string) {
	b.t.Helper()
	err := b.provision(b.t.Context())
	failure, is := errors.AsType[*StepError](err)
	if !is || !strings.Contains(failure.Err.Error(), reason) {
		b.t.Fatalf("got %v, want a step's failure with %q", err, reason)
	}
}

// said returns the messages of one kind about a machine, or with "" about any.
func (b *bench) said(kind event.Kind, machine string) string {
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

// had lists the steps that each machine has had.
func (b *bench) had() string {
	var all []string
	for _, name := range b.Targets {
		record, err := b.State.Machine(name)
		b.check(err)
		all = append(all, name+"="+strings.Join(record.Provisioned, ","))
	}
	return strings.Join(all, " ")
}

func (b *bench) equal(got, want string) {
	b.t.Helper()
	if got != want {
		b.t.Errorf("\n got: %q\nwant: %q", got, want)
	}
}

func (b *bench) write(name, text string) string {
	path := filepath.Join(b.shared, name)
	b.check(os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (b *bench) read(path ...string) string {
	b.t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	b.check(err)
	return string(data)
}

func TestAStepRunsEverywhereAtOnceAndEndsBeforeTheNext(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b")
	b.inline("meet", `cd "$1"; printf 'I am '; touch $MCTL_MACHINE; until [ -e a ] && [ -e b ]; do sleep 0.05; done
		[ $MCTL_MACHINE = a ] || sleep 0.3; echo $MCTL_MACHINE; touch $MCTL_MACHINE.ended`)
	b.inline("look", `cd "$1"; printf '%s ' *.ended >&2`)
	b.check(b.provision(t.Context()))

	b.equal(b.had(), "a=meet,look b=meet,look")
	for name, server := range b.servers {
		b.equal(b.said(event.Output, name), "I am "+name+"\na.ended b.ended \n")
		if logins := strings.Count(server.Log(), "Accepted publickey"); logins != 1 {
			t.Errorf("%s had %d logins", name, logins)
		}
	}
	logs, _ := filepath.Glob(filepath.Join(b.shared, ".mctl/runs/*/provision.log"))
	b.equal(strings.Join(slices.Sorted(strings.Lines(b.read(logs...))), ""), "a: I am a\na: a.ended b.ended \nb: I am b\nb: a.ended b.ended \n")
}

func TestAFailureSparesTheOthersAndIsRetriedAlone(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b", "c")
	b.inline("first", `[ $MCTL_MACHINE = b ] || [ -e "$1/fixed" ] || exit 7; sleep 0.3; echo first`)
	b.inline("second", "echo second")
	b.fails("a, c: exit status 7")
	b.equal(b.had(), "a= b=first c=")

	b.write("fixed", "")
	b.check(b.provision(t.Context()))
	for name := range b.servers {
		b.equal(b.said(event.Output, name), "first\nsecond\n")
	}
}

func TestASerialStepGoesInOrderAndStopsAtAFailure(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b", "c")
	b.inline("roll", `echo in $MCTL_MACHINE; sleep 0.1; echo out; [ $MCTL_MACHINE != b ]`).Serial = true
	b.fails("b: exit status 1; not run on c")
	b.equal(b.said(event.Output, ""), "in a\nout\nin b\nout\n")
	b.equal(b.had(), "a=roll b= c=")
}

func TestCheckHoldsAStepBackAndTagsDoNot(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.inline("change", "echo ran")
	b.AnsibleArgs = []string{"--check"}
	b.check(b.provision(t.Context()))
	b.equal(b.said(event.Output, "")+b.had(), "a=")
	if notice := b.said(event.Notice, ""); !strings.HasPrefix(notice, "step change is not run") {
		t.Errorf("it says %q", notice)
	}

	b.AnsibleArgs = []string{"--tags=web"}
	b.check(b.provision(t.Context()))
	b.equal(b.said(event.Output, "")+b.had(), "ran\na=change")
}

func TestAFileStepCopiesToItsHosts(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b")
	b.add(machinefile.Step{Name: "motd", File: &machinefile.File{From: b.write("motd", "hello"), To: "new/etc/", Privileged: true}})
	b.add(machinefile.Step{Name: "blocked", Hosts: []string{"b"}, File: &machinefile.File{From: b.write("x", ""), To: "new/etc/motd/x"}})
	b.fails("b: mkdir: cannot create directory")
	b.equal(b.had(), "a=motd b=motd")
	for _, server := range b.servers {
		b.equal(b.read(server.Home, "new/etc/motd"), "hello")
	}
}

func TestAFolderBecomesItsDestinationOnEveryRun(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	source := filepath.Dir(b.write("version", "1"))
	b.add(machinefile.Step{Name: "conf", Run: machinefile.RunAlways, File: &machinefile.File{From: source, To: "etc/app"}})
	b.check(b.provision(t.Context()))
	b.write("version", "2")
	b.check(b.provision(t.Context()))
	for _, server := range b.servers {
		b.equal(b.read(server.Home, "etc/app/version"), "2")
	}
}
