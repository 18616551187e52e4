//go:build realvm

package vm

import (
	"strings"
	"syscall"
	"testing"
)

const losingLab = lean + `
machines:
  busy:
  silent:
  victim: {sync: {from: app, to: /srv/app}}
provision:
  - {name: script, run: never, hosts: victim, shell: "echo begun; sleep 600"}
  - {name: play, run: never, hosts: victim, ansible: {playbook: site.yml}}
`

// Each fault takes up to a minute to be noticed, so several are made at a time.
func TestACommandEndsWhenItsGuestIsLostButNotWhenItIsBusy(t *testing.T) {
	eachBackend(t, []backend{system}, []backend{unprivileged}, func(t *testing.T, b backend) {
		l := newLab(t, b, losingLab)
		l.write("app/file", "")
		l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{raw: "touch /tmp/begun; sleep 600"}]}]`)
		l.run("up")
		victim := l.domain("victim")

		// Its sshd does not get to run for longer than mctl lets a guest be silent.
		busy := l.start("exec", "busy", "--sudo", "--", "pkill -STOP sshd; sleep 50; pkill -CONT sshd; echo finished")
		silent := l.start("exec", "silent", "--sudo", "--", "ip link set eth0 down; sleep 600")

		t.Log("paused during a shell step, a copy and a sync")
		l.ssh("victim", `echo 'if rm /tmp/stall 2>/dev/null; then sleep 600; fi' >~/.bashrc`)
		step := l.start("provision", "victim", "--provision-with", "script")
		step.awaitOutput("victim: begun")
		copying, syncing := l.startStalled("victim", "cp", "app/file", "victim:"), l.startStalled("victim", "sync", "victim")
		l.virsh(t, "suspend", victim)
		const paused = "victim was lost: its domain was paused at someone's request"
		contains(t, step.exits(4).output(), paused, "`mctl provision --provision-with script` tries the step again")
		contains(t, copying.exits(1).output(), paused)
		contains(t, syncing.exits(4).output(), paused)
		l.virsh(t, "resume", victim)

		t.Log("QEMU stands still during a play, as when its storage has gone")
		play := l.start("provision", "victim", "--provision-with", "play")
		eventually(t, "the task runs", func() bool { return l.ssh("victim", "ls /tmp/begun; true") != "" })
		qemu := sh(t, "pgrep", "-f", "^[^ ]*qemu-system.* guest="+victim+",")
		sh(t, "kill", "-STOP", qemu)
		contains(t, silent.exits(1).output(), "silent was lost: libvirt says that it runs, but it is frozen or off the network")
		contains(t, busy.exits(0).output(), "busy: finished")
		_ = play.Wait()
		sh(t, "kill", "-CONT", qemu)
		equal(t, "the play's exit status", play.ProcessState.ExitCode(), 4)
		contains(t, play.output(), "victim was lost: libvirt says that it runs, but its QEMU no longer answers")

		t.Log("ended by SIGTERM, and then powered off, during a step")
		step = l.start("provision", "victim", "--provision-with", "script")
		step.awaitOutput("victim: begun")
		_ = step.Process.Signal(syscall.SIGTERM)
		lacks(t, step.exits(130).output(), "context canceled", "==> boot")
		step = l.start("provision", "victim", "--provision-with", "script")
		step.awaitOutput("victim: begun")
		l.virsh(t, "destroy", victim)
		contains(t, step.exits(4).output(), "victim was lost: its domain has stopped")
	})
}

// startStalled runs mctl, and returns once its login is held up by the machine's .bashrc.
func (l *lab) startStalled(machine string, args ...string) *process {
	l.t.Helper()
	// The tests' own logins would take the token, so one stays open to see it go.
	waiter := l.start("exec", machine, "--", "touch /tmp/stall; echo armed; while [ -e /tmp/stall ]; do sleep 0.2; done")
	waiter.awaitOutput("armed")
	p := l.start(args...)
	waiter.exits(0)
	if strings.Contains(p.output(), "mctl: ") {
		l.t.Fatal(p.output())
	}
	return p
}
