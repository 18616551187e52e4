package ansible

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/step"
	"mctl/pkg/step/steptest"
)

func addPlay(b *steptest.Bench, name, playbook string) *machinefile.Step {
	return b.Add(name, Kind, Action{&machinefile.Ansible{Playbooks: []string{b.Write(name+".yml", playbook)}}})
}

func TestCheckFindsMissingAnsiblePrograms(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	project := step.Project{File: &machinefile.Lab{Dir: dir}}
	for name, mode := range map[string]os.FileMode{"play": 0o700, "text": 0o600} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, mode); err != nil {
			t.Fatal(err)
		}
	}
	for want, settings := range map[string]*machinefile.Ansible{
		"step site: ansible-playbook is not on PATH": {},
		"cannot run gone: executable file not found": {Command: "gone"},
		"text: permission denied":                    {Command: filepath.Join(dir, "text")},
		"ansible-galaxy is neither beside":           {Command: "play", Galaxy: "/requirements.yml"},
	} {
		if err := step.Check(t.Context(), project, []machinefile.Step{{Name: "site", Action: Action{settings}}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := step.Check(t.Context(), project, []machinefile.Step{{Action: Action{&machinefile.Ansible{Command: "play"}}}}); err != nil {
		t.Error(err)
	}
}

func TestAPasswordPromptNeedsATerminal(t *testing.T) {
	steps := []machinefile.Step{
		{Action: Action{&machinefile.Ansible{VaultPasswordFile: "/password"}}},
		{Name: "site", Action: Action{&machinefile.Ansible{AskVaultPass: true}}},
	}
	if err := step.CheckPrompts(steps, nil); err == nil || !strings.Contains(err.Error(), "step site asks for a password") {
		t.Errorf("got %v", err)
	}
	if err := step.CheckPrompts(steps, os.Stdin); err != nil {
		t.Error(err)
	}
}

func TestATimeoutEndsAPlay(t *testing.T) {
	needAnsible(t)
	b := steptest.New(t, "a")
	addPlay(b, "slow", `[{hosts: all, tasks: [pause: {minutes: 10}]}]`).Timeout = time.Second
	b.Fails("it did not end within its timeout of 1s")
	b.Equal(b.Had(), "a=")
}

func TestARetryDoesNotHideAChange(t *testing.T) {
	needAnsible(t)
	b := steptest.New(t, "a")
	addPlay(b, "site", `[{hosts: all, tasks: [{name: touch, debug: {msg: x}, changed_when: true}]}]`).Retries = 1
	b.Options.NoChange = true
	b.Fails(`"touch" on a`)
	b.Equal(b.Said(event.Warning, ""), "")
}

func TestNoChangeNamesTheTasksThatChangedAndSharesTheInventory(t *testing.T) {
	needAnsible(t)
	b := steptest.New(t, "a", "b")
	addPlay(b, "site", `
- hosts: all
  tasks:
    - {name: calm, debug: {msg: x}}
    - {name: everywhere, debug: {msg: x}, changed_when: true, loop: [1, 2], notify: restart}
    - {name: on one, debug: {msg: x}, changed_when: inventory_hostname == "b"}
  handlers: [{name: restart, debug: {msg: x}, changed_when: true}]
`)
	b.Passes()

	b.Unrecorded, b.Options.NoChange = true, true
	b.Fails(`reported a change: "everywhere" on a, b; "on one" on b; "restart" on a, b`)
	b.Write("site.yml", `[{hosts: all, tasks: [debug: {msg: x}]}]`)
	b.Passes()
	if written, _ := filepath.Glob(filepath.Join(b.File.Dir, ".mctl", "runs", "*", "inventory*")); len(written) != 1 {
		t.Errorf("the inventories are %q", written)
	}
}
