package ansible

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/machinefile"
)

func TestStepsOptionsTakeEffect(t *testing.T) {
	t.Parallel()
	l := newLab(t, "me@lab", "web")
	l.serve()
	r := l.run(`
- hosts: outer
  tasks:
    - {raw: echo "$BECAME", register: became, tags: wanted}
    - {fail: {msg: untagged}}
    - {fail: {msg: skipped}, tags: [wanted, slow]}
    - tags: added
      assert:
        success_msg: all is well
        that:
          - "'somebody' in became.stdout"
          - ansible_verbosity == 2 and ansible_forks == 3 and ansible_diff_mode
          - of_inventory == 'ini' and of_file == 'file' and of_raw == 'raw' and of_all == 'user'
          - (by_file + by_label + by_path) | length == 3 * 7
`)
	r.Tags, r.SkipTags, r.Verbose = []string{"wanted"}, []string{"slow"}, 2
	r.Become, r.BecomeUser = true, "somebody"
	sudo := l.executable("sudo", `until [ "$1" = -u ]; do shift; done; export BECAME="$2"; shift 2; exec "$@"`)
	l.write("ansible.cfg", "[defaults]\nforks = 4\n")
	r.ConfigFile = l.write("etc/other.cfg", "[defaults]\nforks = 3\n[privilege_escalation]\nbecome_exe = "+sudo+"\n")
	r.Environ = append(r.Environ, "ANSIBLE_CONFIG="+l.path("ansible.cfg"))
	r.Inventories = []string{l.write("more.ini", "[outer]\nweb of_inventory=ini\n")}
	r.ExtraVarsFile = l.write("vars.yml", "{of_file: file, of_raw: file, of_all: file}")
	r.RawArgs, r.Args = []string{"--diff", "-e", "of_raw=raw of_all=raw"}, []string{"--tags=added", "-e", "of_all=user"}

	seal := func(name string) string {
		password := l.write(name+".txt", "password-"+name)
		vars := l.write("group_vars/all/"+name+".yml", name+": hunter2")
		cmd := exec.Command("ansible-vault", "encrypt", "--vault-password-file", password, vars)
		cmd.Env = r.Environ
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return password
	}
	r.VaultPasswordFile = seal("by_file")
	r.VaultIDs = []machinefile.VaultID{{Label: "dev", Source: seal("by_label")}, {Source: seal("by_path")}}
	l.play(r)
	if !l.output.has("all is well") || l.output.has("hunter2") || l.output.has("password-") {
		t.Error(l.output)
	}
}

func TestVaultPromptsAreSpelledAsAnsibleTakesThem(t *testing.T) {
	for want, step := range map[string]machinefile.Ansible{
		"--ask-vault-pass":                        {AskVaultPass: true},
		"--vault-id=prompt --vault-id=dev@prompt": {VaultIDs: []machinefile.VaultID{{Source: "prompt"}, {Label: "dev", Source: "prompt"}}},
	} {
		if got := stepOptions(step); !slices.Equal(got, strings.Fields(want)) || !Prompts(step) {
			t.Errorf("got %q, want a prompt by %s", got, want)
		}
	}
	for args, want := range map[string]bool{
		"-vK": true, "--ask-become-pass": true, "-D --vault-id prompt": true, "--vault-id=a@prompt -D": true,
		"": false, "--tags prompt": false, "-eK=1": false, "--vault-id a@prompt.txt": false,
	} {
		if got := Prompts(machinefile.Ansible{RawArgs: strings.Fields(args)}); got != want {
			t.Errorf("%q: got %v", args, got)
		}
	}
}
