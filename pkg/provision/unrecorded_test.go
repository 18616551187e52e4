package provision

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// playbook adds an Ansible step, and what Ansible needs to run.
func (b *bench) playbook(name, text string) *machinefile.Step {
	short, err := os.MkdirTemp("", "m")
	b.check(err)
	b.t.Cleanup(func() { _ = os.RemoveAll(short) })
	b.Runtime = state.Runtime(short)
	b.Environ = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + short, "ANSIBLE_GATHERING=explicit"}
	b.add(machinefile.Step{Name: name, Ansible: &machinefile.Ansible{Playbooks: []string{b.write(name+".yml", text)}}})
	return &b.Lab.Steps[len(b.Lab.Steps)-1]
}

func TestUnrecordedStepsAllRunAndLeaveTheRecordsAlone(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.inline("first", `echo first; test ! -e "$1/broken"`)
	b.inline("never", "echo never").Run = machinefile.RunNever
	b.check(b.provision(t.Context()))
	b.Unrecorded = true
	b.check(b.provision(t.Context()))
	b.equal(b.said(event.Output, "a"), "first\nfirst\nnever\n")

	b.write("broken", "")
	if err := b.provision(t.Context()); err == nil || strings.Contains(err.Error(), "mctl up") {
		t.Errorf("got %v", err)
	}
	b.equal(b.had(), "a=first")
}

func TestNoChangeNamesTheTasksThatChangedAndSharesTheInventory(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b")
	b.playbook("site", `
- hosts: all
  tasks:
    - {name: calm, debug: {msg: x}}
    - {name: everywhere, debug: {msg: x}, changed_when: true, loop: [1, 2], notify: restart}
    - {name: on one, debug: {msg: x}, changed_when: inventory_hostname == "b"}
  handlers: [{name: restart, debug: {msg: x}, changed_when: true}]
`)
	var hosts []guest.Host
	for _, name := range b.Targets {
		hosts = append(hosts, guest.Host{Name: name, SSH: b.servers[name].Endpoint})
	}
	b.Folder = b.State.NewRun(time.Now())
	_, err := b.runOn(t.Context(), hosts)
	b.check(err)

	b.Unrecorded, b.NoChange = true, true
	_, err = b.runOn(t.Context(), hosts)
	if want := `reported a change: "everywhere" on a, b; "on one" on b; "restart" on a, b`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	b.write("site.yml", `[{hosts: all, tasks: [debug: {msg: x}]}]`)
	_, err = b.runOn(t.Context(), hosts)
	b.check(err)
	if written, _ := filepath.Glob(filepath.Join(b.State.Path(), "runs", "*", "inventory*")); len(written) != 1 {
		t.Errorf("the inventories are %q", written)
	}
}
