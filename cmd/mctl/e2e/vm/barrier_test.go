//go:build realvm

package vm

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"
)

func TestAStragglerIsWaitedForAndOneWithoutDHCPIsGivenUp(t *testing.T) {
	needSoak(t)
	t.Parallel()
	l := newLab(t, system, lean+`
machines:
  first: {ready: test -e /tmp/go, boot_timeout: 10m}
  last: {sync: {from: app, to: /srv/app}}
provision:
  - ansible: {playbook: site.yml}
`)
	l.write("app/version", "v1")
	l.write("site.yml", `
- hosts: last
  gather_facts: false
  tasks:
    - {setup: {gather_subset: "!all,!min,platform"}, delegate_to: first, delegate_facts: true}
    - raw: echo {{ hostvars.first.ansible_hostname }} $(cat /srv/app/version) >>heard
`)
	l.countPlaybooks()
	// A sync, too, must get past an agent with more keys than sshd allows tries.
	agent := filepath.Join(home(l.user), fmt.Sprintf("agent%d", freePort()))
	l.startProgram(l.program("ssh-agent", "-D", "-a", agent))
	l.env = append(l.env, "SSH_AUTH_SOCK="+agent)
	l.startProgram(l.program("sh", "-ec", `until [ -S "$SSH_AUTH_SOCK" ]; do sleep 0.1; done; seq 10 | xargs -I@ ssh-keygen -q -t ed25519 -N '' -f key@; ssh-add -q key? key10`)).exits(0)

	l.write("plays", "")
	up := l.start("up")
	up.awaitOutput("last: ready")
	time.Sleep(30 * time.Second)
	equal(t, "starts of ansible-playbook while first is not ready", l.read("plays"), "")
	eventually(t, "first is let go", func() bool { return l.program("mctl", "ssh", "first", "-c", "touch /tmp/go").Run() == nil })
	up.exits(0)
	equal(t, "starts of ansible-playbook", l.read("plays"), "started\n")
	l.run("provision", "last")
	equal(t, "what last learnt of first", l.ssh("last", "cat heard"), "first v1\nfirst v1")

	l.ssh("first", "sudo rm /usr/sbin/udhcpc; sync")
	l.edit("10m", "40s")
	l.says(3, words("reload first"), "first was not ready after 40s: waiting for SSH", "console: ", "It is still running")
}
