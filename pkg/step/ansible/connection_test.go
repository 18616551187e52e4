package ansible

import (
	"crypto/ed25519"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/model"

	"golang.org/x/crypto/ssh/agent"
)

// crowdedAgent returns the socket of an SSH agent with ten keys.
func crowdedAgent(t *testing.T) string {
	keys := agent.NewKeyring()
	for range 10 {
		_, key, err := ed25519.GenerateKey(nil)
		check(err)
		check(keys.Add(agent.AddedKey{PrivateKey: key}))
	}
	dir := must(os.MkdirTemp("", "agent"))
	listener := must(net.Listen("unix", filepath.Join(dir, "socket")))
	t.Cleanup(func() {
		listener.Close()
		_ = os.RemoveAll(dir)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_ = agent.ServeAgent(keys, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestLabInAnAwkwardFolderConnectsWithItsOwnKeyOnly(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(`Réseaux (lab) & 100% it's`, `"a", b:c \ $HOME {{ x }}`, strings.Repeat("deep/", 40))
	l := newLab(t, folder, strings.Repeat("m", 63))
	log := l.serve()
	l.write("group_vars/all.yml", "greeting: hello")
	r := l.run(`
- hosts: all
  tasks:
    - copy: {dest: "{{ destination }}", content: "{{ greeting }}"}
`)
	r.ExtraVars = model.Vars{"destination": filepath.Join(l.home, "copied")}
	r.Environ = append(r.Environ, "SSH_AUTH_SOCK="+crowdedAgent(t), "ANSIBLE_HOME="+l.home, "ANSIBLE_CONFIG="+l.home+"/.ansible.cfg")
	l.play(r)

	if got := string(must(os.ReadFile(filepath.Join(l.home, "copied")))); got != "hello" {
		t.Errorf("copied %q", got)
	}
	if l.output.has("transfer mechanism failed") {
		t.Errorf("sftp did not work:\n%s", l.output)
	}
	if log.has("Failed publickey") || strings.Count(log.String(), "Accepted publickey") != 1 {
		t.Errorf("want one login, with the first key offered:\n%s", log)
	}
	requireEnded(t, r.TempDir)
	if left := must(os.ReadDir(r.TempDir)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}

	// Ansible itself would expand the $HOME in the inventory's own path.
	elsewhere := filepath.Join(l.home, "inventory.yaml")
	check(os.Rename(r.Inventory, elsewhere))
	r.Inventory, r.Dir = elsewhere, l.home
	r.Environ = append(r.Environ, "ANSIBLE_SSH_ARGS=-C", "ANSIBLE_PIPELINING=true")
	if out := l.tool(r, "ansible", "all", "-m", "ping"); !strings.Contains(string(out), "pong") {
		t.Errorf("%s", out)
	}
}

func TestChangedHostKeyIsRefusedThoughAnsibleCfgTurnsCheckingOff(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	log := l.serve()
	pin(l.endpoint, newKey(l.path("other_key")))
	l.write("ansible.cfg", "[defaults]\nhost_key_checking = False\n[ssh_connection]\nhost_key_checking = False\n"+
		"ssh_args = -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null\n")
	l.write("host_vars/web.yml", "{ansible_ssh_host_key_checking: false, ansible_ssh_common_args: -o StrictHostKeyChecking=no}")
	err := l.run(`[{hosts: all, tasks: [{raw: "true"}]}]`).Play(t.Context())
	if err == nil || !strings.Contains(err.Error(), "could not reach web") {
		t.Errorf("got %v", err)
	}
	if !l.output.has("Host key verification failed") || log.has("Accepted") {
		t.Errorf("%s\n%s", l.output, log)
	}
}

func TestUsersConfigurationTakesEffect(t *testing.T) {
	t.Parallel()
	l := newLab(t, "100% lab", "web")
	l.serve()
	l.lab.Machines[0].Vars = model.Vars{
		"ansible_ssh_common_args": "-o SendEnv=FROM_{{ 'var' | upper }}",
		"templated":               "{{ mctl_hostname }}",
	}
	l.write("ansible.cfg", `
[defaults]
Forks: 2 ; a comment
callback_plugins = plugins
stdout_callback = minimal
[inventory]
enable_plugins = ini
[ssh_connection]
ssh_args = -o ControlMaster=auto -o ControlPersist=10m
  -o UserKnownHostsFile=/dev/null -o SendEnv=FROM_ARGS
ssh_extra_args = -o SendEnv=FROM_EXTRA
`)
	l.write("plugins/mine.py", `
from ansible.plugins.callback import CallbackBase
class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    def v2_playbook_on_stats(self, stats):
        print("my callback ran")
`)
	l.write("group_vars/all.yml", "{of_lab: 1, of_both: lab, ansible_port: 1}")
	l.write("host_vars/web/main.yml", "of_host: 2")
	l.write("plays/group_vars/all.yml", "of_both: playbook")
	r := l.run(`
- hosts: all
  tasks:
    - raw: echo $FROM_ARGS$FROM_EXTRA$FROM_VAR
      register: sent
    - assert:
        that:
          - "'acd' in sent.stdout"
          - ansible_forks == 2 and templated == 'web.test'
          - of_lab == 1 and of_host == 2 and of_both == 'playbook'
          - mine == 'user' and secret == 'hunter2'
          - "'hunter' not in lookup('pipe', 'cat /proc/$PPID/cmdline')"
`)
	r.Environ = append(r.Environ, "FROM_ARGS=a", "FROM_EXTRA=c", "FROM_VAR=d")
	r.ExtraVars, r.Args = model.Vars{"mine": "machinefile", "secret": "hunter2"}, []string{"-e", "mine=user"}
	l.play(r)

	if !l.output.has("my callback ran") || !l.output.has("web | SUCCESS") || l.output.has("PLAY RECAP") {
		t.Errorf("want the user's callbacks alone:\n%s", l.output)
	}
	requireEnded(t, r.TempDir)
}
