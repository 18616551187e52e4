//go:build realvm

package vm

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// password is in neither of Unicode's normal forms.
const password = "e\u0301\u212b\u00e9"

const hardenedLab = lean + `
machines:
  web:
    ssh: {port: 2222}
    ports: ["%d:2222"]
    sync: {from: app, to: /srv/app}
  new: {autostart: false}
provision:
  - shell: {path: note.sh, args: [nginx], env: {PASSWORD: "` + password + `"}}
    hosts: web
  - name: move-sshd
    hosts: web
    shell: |
      sed -i "1i Port 2222" /etc/ssh/sshd_config
      kill -HUP $(cat /var/run/sshd.pid)
      while ss -ltn | grep -q ':22 '; do :; done
  - {name: play, hosts: web, ansible: {playbook: site.yml}}
`

// The parts share one guest, and each leaves it a little less like the image.
func TestAGuestStaysUsableWhateverIsDoneToIt(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, []backend{system}, func(t *testing.T, b backend) {
		port := freePort()
		l := newLab(t, b, fmt.Sprintf(hardenedLab, port))
		l.write("app/file", "one")
		l.write("note.sh", "#!/bin/sh\necho \"$1$PASSWORD\" >>/var/tmp/notes\n")
		l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{raw: 'echo "${SSH_CONNECTION##* }" >/tmp/port'}]}]`)
		l.run("up")
		l.part("a step moves sshd to another port", testMovedSSH)
		l.part("a step is put above one like it", testInsertedStep)
		l.part("a helper dies", func(t *testing.T, l *lab) { testDeadHelper(t, l, port) })
		l.part("root and chmod visit the folder", testOwnerAndModes)
		l.part("a restore is cut off", testCutRestore)
		l.part("an upload does not fit", testFailedUpload)
		l.part("the login shell greets", testGreeting)
		l.part("the host keys are made anew", testNewHostKeys)
		l.part("the clock falls behind, and sudo asks for a password", testClockAndSudo)
	})
}

func testMovedSSH(t *testing.T, l *lab) {
	equal(t, "the port that the next play came in on", l.ssh("web", "cat /tmp/port"), "2222")
	l.run("reload", "web")
	contains(t, l.run("exec", "--", "echo $SSH_CONNECTION"), " 2222")
}

func testInsertedStep(t *testing.T, l *lab) {
	l.edit("provision:\n", "provision:\n  - {hosts: web, shell: {path: note.sh, args: [redis]}}\n")
	l.run("up")
	equal(t, "what the steps wrote", l.ssh("web", "cat /var/tmp/notes"), "nginx"+password+"\nredis")
	l.edit("  - {hosts: web, shell: {path: note.sh, args: [redis]}}\n", "")
}

func testDeadHelper(t *testing.T, l *lab, port int) {
	other := newBlankLab(t, l.backend, fmt.Sprintf("machines: {db: {ports: '%d:80'}}\n", port))
	holder, lost := "the port forwarder of machine web of the lab in "+l.dir, "its ports are closed, because their forwarder has ended"
	if l.backend == unprivileged { // the switch forwards the ports
		holder, lost = "the port forwarder of the lab in "+l.dir, "it is off the network, because the lab's switch has ended"
	}
	other.says(1, words("up --dry-run"), holder)

	for _, pid := range words(sh(t, "pgrep", "-f", "mctl _relay "+l.id())) {
		sh(t, "kill", "-KILL", pid)
	}
	eventually(t, "status tells of it", func() bool { return strings.Contains(l.run("status", "web"), lost+"; `mctl up` starts that again") })
	l.says(0, words("port"), lost)
	l.run("up")
	contains(t, greeting(port), "SSH-2.0")
	equal(t, "what status notes", len(l.status()["web"].Notes), 0)
}

func testOwnerAndModes(t *testing.T, l *lab) {
	if l.user != "root" {
		asRoot := &lab{t: t, backend: system, dir: l.dir}
		asRoot.says(2, words("halt"), "this lab belongs to the user "+l.user)
		equal(t, "root's files", sh(t, "find", l.dir, "-user", "root"), "")
	}
	sh(t, "chmod", "-R", "a+rwX", l.path(".mctl"))
	sh(t, "chmod", "u-r", l.path(".mctl/machines/web/machine.json"))
	l.ssh("web", "true")
	equal(t, "what others may read", sh(t, "find", l.path(".mctl/machines"), "-perm", "/077", "-print", "-o", "-name", "ansible", "-prune"), "")

	const listing = `find "$0" -printf '%p %C@\n' | sort`
	before := sh(t, "sh", "-c", listing, l.dir) + l.virsh(t, "dumpxml", l.domain("web"))
	for _, line := range []string{"status", "port", "ssh-config", "snapshot list", "up --dry-run", "global-status"} {
		l.run(words(line)...)
	}
	equal(t, "the lab after commands that only read", sh(t, "sh", "-c", listing, l.dir)+l.virsh(t, "dumpxml", l.domain("web")), before)
}

func testCutRestore(t *testing.T, l *lab) {
	l.run("snapshot", "save", "clean")
	l.ssh("web", "touch /tmp/later")
	restore := l.start("snapshot", "restore", "clean")
	eventually(t, "the restore is under way", func() bool { return strings.Contains(l.read(".mctl/lab.json"), `"clean"`) })
	_ = restore.Process.Signal(syscall.SIGKILL)
	restore.exits(-1)
	contains(t, l.run("status", "web"), "`mctl up` finishes it")
	lacks(t, l.says(0, words("up"), `finishing the restore of snapshot "clean"`), "full")
	l.ssh("web", "test ! -e /tmp/later")
	lacks(t, l.says(0, words("snapshot restore clean")), "==> boot")
}

func testFailedUpload(t *testing.T, l *lab) {
	l.run("exec", "--sudo", "--", "mkdir /small && mount -t tmpfs -o size=64k tmpfs /small && echo precious >/small/conf")
	l.write("conf", strings.Repeat("x", 1<<20))
	for _, to := range []string{"web:/small/conf", "web:/small/"} {
		l.says(1, words("cp --sudo conf "+to), "the copy failed", "tar: ")
		equal(t, "the folder after a copy to "+to, l.ssh("web", "ls -A /small; cat /small/conf"), "conf\nprecious")
	}
}

func testGreeting(t *testing.T, l *lab) {
	l.ssh("web", `echo 'echo Good morning; echo Mind the gap >&2' >~/.bashrc`)
	defer l.ssh("web", "rm ~/.bashrc")
	l.write("app/file", "two")
	l.run("up")
	l.run("cp", "web:/srv/app/file", "got")
	equal(t, "the file, synced and copied back", l.read("got"), "two")
	l.run("cp", "got", "web:/tmp/put")
	contains(t, l.run("exec", "--json", "--", "cat /tmp/put"), `"stdout": "two"`)
	l.run("provision", "--provision-with", "play")
}

func testNewHostKeys(t *testing.T, l *lab) {
	l.run("exec", "--sudo", "--", "rm /etc/ssh/ssh_host_* && ssh-keygen -qt ecdsa -N '' -f /etc/ssh/ssh_host_ecdsa_key && ssh-keygen -qt ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key && kill -HUP $(cat /var/run/sshd.pid)")
	eventually(t, "sshd has the new keys", func() bool {
		p := l.start("exec", "--", "true")
		_ = p.Wait()
		return strings.Contains(p.output(), "`mctl trust web`")
	})
	l.says(255, words("ssh web -c true"), "`mctl trust web`")
	lacks(t, l.says(3, words("up"), "`mctl trust web`"), "destroy")
	l.says(2, words("trust web"), "pass -f")
	said := l.says(0, words("trust -f web"), "pinned the host key of web")
	contains(t, said, words(l.ssh("web", "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub"))[1])
	for _, line := range []string{"up", "sync", "exec -- true", "provision --provision-with play"} {
		l.run(words(line)...)
	}
}

func testClockAndSudo(_ *testing.T, l *lab) {
	const fallBehind = `date -s "-3 hours"`
	l.run("exec", "--sudo", "--", fallBehind)
	l.says(0, words("up"), "setting its clock")
	l.checkClock("web")

	l.run("exec", "--sudo", "--", fallBehind+`; sed -i "s/NOPASSWD: *//" /etc/sudoers.d/vagrant`)
	l.says(0, words("up"), "clock", "sudo")
	l.run("snapshot", "save", "hardened")
	l.says(0, words("up web new"), "/etc/hosts", "sudo")
	l.says(0, words("provision new"), "no step was run")
}

func TestASnapshotThatDoesNotFitAndAPoolThatIsNotMountedCostNothing(t *testing.T) {
	t.Parallel()
	pool, setting := smallPool(t, "64M")
	l := newPatientLab(t, system, setting+"machines: {web: }\n")
	l.start("up").booting("web")

	filler := fill(t, pool)
	sh(t, "truncate", "-s", "-8M", filler)
	// The guest's firmware writes to the console at a time of its own.
	used := func() string { return sh(t, "du", "-sk", "--exclude=*+console.log", pool) }
	before := used()
	l.says(1, words("snapshot save big"), "the pool's disk is too full", pool)
	equal(t, "what the pool holds", used(), before)
	equal(t, "the state", l.states(), "running")
	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}

	l.run("halt", "-f")
	sh(t, "mount", "-t", "tmpfs", "tmpfs", pool) // which looks the same as a disk that is missing
	lacks(t, l.says(1, words("up"), "If "+pool+" is not mounted, mount it"), "mctl destroy")
	sh(t, "umount", pool)
	l.start("up").booting("web")
}
