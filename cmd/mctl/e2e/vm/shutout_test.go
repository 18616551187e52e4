//go:build realvm

package vm

import "testing"

// The images have no netfilter, so a routing rule drops sshd's packets. The pings are a sign of life.
const firewall = `set -- $(ip route show default); setsid ping -i 2 $3 >/dev/null 2>&1 & sleep 3; ip rule add sport 22 blackhole; echo closed`

// This test mostly waits. Parallel subtests start last, and as one of them it would leave the cores idle at the end.
func TestACommandEndsWhenItsGuestShutsSSHOut(t *testing.T) {
	needSoak(t)
	t.Parallel()
	for _, b := range anyOf(unprivileged, system) {
		t.Run(b.name, func(t *testing.T) { testShutOut(t, b) })
	}
}

func testShutOut(t *testing.T, b backend) {
	l := newLab(t, b, lean+`
machines: {scripted: , played: , hardened: }
provision:
  - {name: play, run: never, hosts: played, ansible: {playbook: site.yml}}
`)
	l.write("site.yml", `[{hosts: all, gather_facts: false, become: true, tasks: [{raw: "`+firewall+`"}]}]`)
	l.run("up")
	script, play := l.start("exec", "scripted", "--sudo", "--", firewall), l.start("provision", "played", "--provision-with", "play")
	// Its sshd stands still for longer than a firewall takes to be noticed.
	busy := l.start("exec", "hardened", "--sudo", "--", "pkill -STOP sshd; sleep 100; pkill -CONT sshd; echo finished")
	contains(t, script.exits(1).output(), "no longer answers on its SSH connection", "firewall")
	contains(t, play.exits(4).output(), "played was lost", "firewall")
	contains(t, busy.exits(0).output(), "hardened: finished")
	l.says(3, words("up scripted"), "scripted did not become ready", "has kept its SSH port closed", "firewall")

	l.run("destroy", "-f", "scripted", "played")
	harden := func(setting string) {
		l.run("exec", "hardened", "--sudo", "--", "echo '"+setting+"' >/etc/ssh/sshd_config.d/hard.conf")
	}
	harden("KexAlgorithms diffie-hellman-group16-sha512\nMaxSessions 1\nMaxAuthTries 1")
	l.run("reload", "hardened")
	harden("AllowUsers root")
	lacks(t, l.says(3, words("reload hardened"), "hardened did not become ready", "refuses the key", "AllowUsers"), "was not ready after")
}
