//go:build realvm

package vm

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

// blank begins a lab whose machines never get past the firmware. They cost
// next to nothing, and suit tests of what is around a guest.
const blank = `
defaults:
  image: blank.qcow2
  memory: 32MiB
  boot_timeout: 1s
`

func newBlankLab(t *testing.T, b backend, machinefile string) *lab {
	t.Helper()
	l := newLab(t, b, blank+machinefile)
	sh(t, "qemu-img", "create", "-q", "-f", "qcow2", l.path("blank.qcow2"), "64M")
	return l
}

// startBlank starts a blank lab's machines, each of which then runs out of time.
func (l *lab) startBlank(targets ...string) {
	l.t.Helper()
	eventually(l.t, "the machines run", func() bool {
		// On a busy host, time can run out before a machine has even started.
		output := l.says(3, append([]string{"up"}, targets...))
		return strings.Count(output, "\n  It is still running") == strings.Count(output, ": failed after")
	})
}

func TestOneFailureNeitherCancelsNorStrandsTheOthers(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, `
machines:
  unbootable: {boot_timeout: 2s}
  killed: {boot_timeout: 1h}
  dependent: {depends_on: killed, boot_timeout: 1h}
  good: {image: "${env:LEAN}", memory: 256MiB, boot_timeout: 3m}
provision:
  - ansible: {playbook: site.yml}
`)
	l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{raw: "echo {{ groups.all | join(',') }} >/tmp/peers"}]}]`)
	l.startBlank("unbootable")
	eventually(t, "its firmware gives up", func() bool { return strings.Contains(l.run("logs", "unbootable"), "No bootable device") })
	l.edit("boot_timeout: 2s", "boot_timeout: 15s")
	up := l.start("up")
	up.awaitOutput("killed: waiting for SSH")
	l.virsh(t, "destroy", l.domain("killed"))
	contains(t, up.exits(3).output(),
		"unbootable was not ready after 15s: waiting for SSH: 192.168.", "console: No bootable device",
		"killed did not become ready: waiting for SSH: its domain has stopped",
		"dependent was not started: it depends on killed, which failed",
		"good: ready", "1 of 4 machines ready", "--keep-going")
	status := l.status()
	equal(t, "good is provisioned", status["good"].Provisioned, false)
	equal(t, "the unbootable machine, kept for inspection", status["unbootable"].State, "running")
	equal(t, "the dependent machine", status["dependent"].State, "not_created")

	l.part("the others are provisioned on request", func(t *testing.T, l *lab) {
		l.edit("15s", "1s")
		l.says(3, words("up unbootable good --keep-going"), "1 of 2 machines ready and provisioned")
		equal(t, "the inventory", l.ssh("good", "cat /tmp/peers"), "good")
		l.says(3, words("provision"), "killed is stopped")
	})
	l.part("nologin keeps a guest from being ready", func(_ *testing.T, l *lab) {
		l.run("destroy", "-f", "unbootable", "killed", "dependent")
		l.ssh("good", "echo data >kept; sudo touch /run/nologin; sudo sh -c '(until [ -e /tmp/open ]; do sleep 1; done; rm /run/nologin) >/dev/null 2>&1 &'; (sleep 8; touch /tmp/open) >/dev/null 2>&1 &")
		l.run("up", "good")
		l.ssh("good", "test ! -e /run/nologin")
	})
	l.part("a definition that libvirt rejects loses nothing", func(t *testing.T, l *lab) {
		l.ssh("good", "sync")
		l.virsh(t, "destroy", l.domain("good"))
		l.edit("memory: 256MiB", "memory: 256MiB, cpus: 300")
		l.says(3, words("up good"), "good did not become ready: defining it")
		l.edit(", cpus: 300", "")
	})
	l.part("a domain that is removed by hand loses nothing", func(t *testing.T, l *lab) {
		l.virsh(t, "undefine", l.domain("good"))
		contains(t, l.run("status", "good"), "not_created", "its definition was removed")
		l.run("up", "good")
		equal(t, "the guest's data", l.ssh("good", "cat kept"), "data")
	})
	l.part("a guest with another host key is refused", func(_ *testing.T, l *lab) {
		l.ssh("good", "sudo sh -c 'rm /etc/ssh/ssh_host_ed25519_key*; ssh-keygen -q -t ed25519 -N \"\" -f /etc/ssh/ssh_host_ed25519_key; kill -HUP $(cat /run/sshd.pid)'")
		l.says(3, words("up good"), "another host key than the pinned one")
		l.says(255, words("ssh good -c true"), "Host key verification failed")
	})
}

func TestABoxBootstrapThatIsCutOffIsFinishedByTheNextUp(t *testing.T) {
	t.Parallel()
	l := newLab(t, system, lean+"machines: {web: }\n")
	up := l.start("up")
	up.awaitOutput("web: setting up")
	_ = up.Process.Kill()
	up.exits(-1)
	l.run("up")

	// The guest has its own keys, and mctl did not live to note that.
	record := ".mctl/machines/web/machine.json"
	contains(t, l.read(record), `"secured": true`)
	l.write(record, strings.Replace(l.read(record), `"secured": true`, `"secured": false`, 1))
	l.says(0, words("up"), "web: setting up")
	equal(t, "the hostname and the number of authorized keys", l.ssh("web", "hostname; wc -l <.ssh/authorized_keys"), "web\n1")

	question := l.onTerminal("destroy")
	question.awaitOutput("Destroy web")
	question.types("n\n")
	question.exits(1)
	equal(t, "the state after a no", l.status()["web"].State, "running")
	id, _ := l.identity()
	question = l.onTerminal("destroy")
	question.types("y\n")
	question.exits(0)
	l.checkGone(id)
}

func TestALabThatDoesNotFitInMemoryIsRefusedWithTheNumbers(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {big: {count: 100, memory: 100GiB}}\n")
	l.says(1, words("up"), "starting 100 machines takes 9.8 TiB of memory", "available", "--overcommit")
	equal(t, "big1", l.status()["big1"].State, "not_created")
	l.says(3, words("up big1 --overcommit"), "big1: creating")
}

func TestLabsKeepTheirOwnMachinesWhateverHappensToTheirFolders(t *testing.T) {
	eachBackend(t, []backend{system, rootless}, []backend{remote}, func(t *testing.T, b backend) {
		const file = "machines: {web: , db: }\n"
		l, namesake := newBlankLab(t, b, file), newBlankLab(t, b, file)
		l.startBlank()
		namesake.startBlank("web")
		namesake.destroy()
		equal(t, "web, after its namesake was destroyed", l.status()["web"].State, "running")
		other := "qemu:///session"
		if b == rootless {
			other = "qemu:///system"
		}
		l.says(2, []string{"up", "--uri", other}, "this lab's machines are on qemu")

		copied := &lab{t, b, l.dir + "-copy", nil}
		sh(t, "cp", "-a", l.dir, copied.dir)
		copied.says(0, words("destroy -f"), "a copy of", "0 machines destroyed")
		equal(t, "web, after a destroy in a copy", l.status()["web"].State, "running")

		if err := os.Rename(l.dir, l.dir+"-moved"); err != nil {
			t.Fatal(err)
		}
		l.dir += "-moved"
		// A new checkout in the old place must not make the moved lab a copy of it.
		newcomer := &lab{t, b, strings.TrimSuffix(l.dir, "-moved"), nil}
		sh(t, "sh", "-ec", `cp -a "$0" "$1"; rm -r "$1/.mctl"`, l.dir, newcomer.dir)
		newcomer.says(1, words("up"), "If their lab was moved")
		equal(t, "web, after a move", l.status()["web"].State, "running")
		l.edit("db: ", "data: ")
		contains(t, l.run("status"), "left over")
		l.says(0, words("destroy -f db"), "db: destroyed")

		l.write("machinefile.yaml", "machines: [")
		l.says(2, words("up"), "machinefile.yaml:1:")
		l.says(0, words("status"), "machinefile.yaml:1:", "web", "running")
		sh(t, "rm", l.path("machinefile.yaml"))
		l.says(0, words("status"), "does not exist", "web", "left over")

		id, _ := l.identity()
		l.write("machinefile.yaml", blank+file)
		ip := l.status()["web"].IP
		l.write(".mctl/lab.json", `{"form`)
		l.run("halt", "-f")
		l.startBlank("web")
		equal(t, "web's address after lab.json was cut short", l.status()["web"].IP, ip)

		sh(t, "rm", "-r", l.path(".mctl"))
		contains(t, l.run("status"), "running", "its keys are gone")
		l.says(1, words("up web"), "mctl destroy")
		l.says(0, words("destroy -f"), "web: destroyed")
		l.checkGone(id)
	})
}

func TestRootGetsARootlessDaemonWhereUserNamespacesAreForbidden(t *testing.T) {
	t.Parallel()
	l := newLab(t, system, lean+"machines: {web: }\n")
	// As in a container: no system daemon, and no further user namespace.
	container := l.program("sh", "-ec", `
echo 0 >/proc/sys/user/max_user_namespaces
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /run
export MCTL_RUNTIME_DIR=/run/mctl
trap 'mctl destroy -f' EXIT
mctl up
ps -o user=,args= -C qemu-system-x86_64 -ww | grep -e /var/lib/mctl | cut -d' ' -f1
mctl ssh -c 'hostname'
stat -c "%U %a" /var/lib/mctl/run/*-net`)
	everyone := []syscall.SysProcIDMap{{Size: 1 << 16}}
	container.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, UidMappings: everyone, GidMappings: everyone, GidMappingsEnableSetgroups: true,
	}
	p := l.startProgram(container).exits(0)
	contains(t, p.stderr.String(), "using the rootless backend: no system libvirt daemon is running")
	equal(t, "QEMU's user, the hostname and who may open the segments", p.stdout.String(), "nobody\nweb\nnobody 700\n")
}
