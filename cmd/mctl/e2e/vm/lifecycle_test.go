//go:build realvm

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// before fails the test unless both texts are in output, in that order.
func before(t *testing.T, output, first, second string) {
	t.Helper()
	if i, j := strings.Index(output, first), strings.Index(output, second); i < 0 || j < i {
		t.Errorf("want %q and then %q in:\n%s", first, second, output)
	}
}

// setClockBack puts a guest's clock where only mctl would bring it back from.
const setClockBack = "sudo date -s 2020-01-01 >/dev/null"

func (l *lab) checkClock(machine string) {
	l.t.Helper()
	seconds, _ := strconv.ParseInt(l.ssh(machine, "date +%s"), 10, 64)
	if guest := time.Unix(seconds, 0); time.Since(guest).Abs() > time.Minute {
		l.t.Errorf("the clock of %s says %s", machine, guest)
	}
}

func (l *lab) states() string {
	l.t.Helper()
	var states []string
	for line := range strings.Lines(l.run("status")) {
		states = append(states, strings.Fields(line)[1])
	}
	return strings.Join(states[1:], " ")
}

func TestALabIsSavedRestoredSuspendedHaltedAndEdited(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, anyOf(remote, system), func(t *testing.T, b backend) {
		port := freePort()
		l := newLab(t, b, lean+fmt.Sprintf(`
networks: {back: {}}
machines:
  db: {vars: {secret: of db}, ports: "%d:22", primary: true}
  web: {vars: {only_web: [1, 2]}, depends_on: db}
  spare: {autostart: false}
provision:
  - shell: echo once >>/var/tmp/provisioned
hooks:
  - {event: before_boot, command: 'echo "boot $MCTL_MACHINE $MCTL_IP" >>events'}
  - {event: after_ready, hosts: db, command: 'echo "ready $(mctl ssh $MCTL_MACHINE -c hostname)" >>events'}
  - {event: after_provision, in: guest, command: 'env >/var/tmp/env'}
  - {event: after_up, command: 'echo "up $MCTL_MACHINES $(mctl status | grep -c running)" >>events'}
  - {event: before_halt, in: guest, command: 'echo "goodbye from $(hostname)"'}
  - {event: before_destroy, in: guest, hosts: db, command: 'echo "last words of $MCTL_HOSTNAME"'}
`, port))
		// /dev/shm is memory, so only a snapshot with memory brings it back.
		const marks = "cat /dev/shm/mark mark /var/tmp/provisioned"
		mark := func(text string) string { return "echo " + text + " | tee /dev/shm/mark >mark; " + setClockBack }
		l.run("up")
		id, _ := l.identity()
		l.part("hooks", func(t *testing.T, l *lab) {
			status := l.status()
			equal(t, "the states", l.states(), "running running not_created")
			equal(t, "the hooks", l.read("events"), fmt.Sprintf("boot db %s\nready db\nboot web %s\nup db web 2\n", status["db"].IP, status["web"].IP))
			dbEnv, webEnv := l.run("ssh", "-c", "cat /var/tmp/env"), l.ssh("web", "cat /var/tmp/env")
			contains(t, dbEnv, "MCTL_MACHINE=db\n", "MCTL_VAR_SECRET=of db\n", "MCTL_EVENT=after_provision")
			contains(t, webEnv, "MCTL_VAR_ONLY_WEB=[1,2]", "MCTL_IP="+status["web"].IP)
			lacks(t, dbEnv, "only_web", status["web"].IP)
			lacks(t, webEnv, "of db")
		})
		l.part("snapshots", func(t *testing.T, l *lab) {
			l.run("exec", "--", mark("clean"))
			l.run("snapshot", "save", "clean slate")
			l.says(2, []string{"snapshot", "save", "clean slate"}, "-f to replace")
			l.ssh("web", mark("pushed"))
			l.run("snapshot", "push", "web")
			l.run("exec", "--", mark("dirty"))
			l.run("snapshot", "pop")
			equal(t, "web after the pop", l.ssh("web", marks), "pushed\npushed\nonce")
			equal(t, "db after the pop", l.ssh("db", marks), "dirty\ndirty\nonce")
			l.says(2, words("snapshot pop"), "no snapshot to pop")
			l.says(2, words("snapshot restore clean-slate"), `did you mean "clean slate"`)
			l.says(0, []string{"snapshot", "restore", "clean slate"}, "2 machines ready")
			equal(t, "web after the restore", l.ssh("web", "ping -c1 db >/dev/null && "+marks), "clean\nclean\nonce")
			equal(t, "the forwarded port after the restore", greeting(port), "SSH-2.0-")
			l.checkClock("db")
			var listed struct {
				Snapshots []struct {
					Name     string
					Machines []string
					Memory   bool
				}
			}
			_ = json.Unmarshal([]byte(l.run("snapshot", "list", "--json")), &listed)
			equal(t, "the snapshots", fmt.Sprint(listed.Snapshots), "[{clean slate [db web] true}]")
		})
		l.part("suspend and resume", func(t *testing.T, l *lab) {
			l.ssh("db", mark("asleep"))
			before(t, l.says(0, words("suspend")), "web: suspended", "db: saving")
			equal(t, "the states", l.states(), "suspended suspended not_created")
			portIsFree(t, port)
			l.run("resume")
			equal(t, "db after the resume", l.ssh("db", "ping -c1 web >/dev/null && "+marks), "asleep\nasleep\nonce")
			equal(t, "the forwarded port after the resume", greeting(port), "SSH-2.0-")
			l.checkClock("db")
		})
		l.part("edits and halt", func(t *testing.T, l *lab) {
			l.edit(fmt.Sprintf(`ports: "%d:22"`, port), fmt.Sprintf(`ports: "%d:22", cpus: 2, memory: 320MiB, networks: back, disk: 9, disks: [{size: 1, serial: data}], cpu_model: Nehalem, nested: true`, port+1))
			l.edit("depends_on: db", "depends_on: db, firmware: uefi")
			contains(t, l.run("status"), "cpus: 1 -> 2 (reload)", "memory: 256 MiB -> 320 MiB", "networks: none -> back", "disks.data: none -> 1 GiB", "firmware: bios -> uefi (up --recreate)")
			contains(t, l.run("up", "--dry-run"), "keep", "cpus: 1 -> 2 (reload)")
			l.edit(", firmware: uefi", "")
			output := l.says(0, words("halt"), "goodbye from web", "goodbye from db")
			before(t, output, "web: stopped", "db: shutting down")
			lacks(t, output, "did not shut down")
			portIsFree(t, port)
			for process := range strings.Lines(sh(t, "ps", "axww")) {
				if !strings.Contains(process, "dnsmasq") { // libvirt's, which stays with the networks
					lacks(t, process, id)
				}
			}
		})
		l.part("reload", func(t *testing.T, l *lab) {
			l.run("reload", "db")
			contains(t, l.ssh("db", "cat mark; nproc; ls /sys/block/*/serial | xargs cat; echo; df -BG --output=size /; grep -o -m1 -e Nehalem -e ' svm' /proc/cpuinfo; grep -wo -m1 svm /proc/cpuinfo"), "asleep\n2\ndata\n", "9G", "Nehalem", "svm")
			contains(t, l.addresses("db"), l.status()["db"].Networks["back"])
			equal(t, "the new forwarded port", greeting(port+1), "SSH-2.0-")
			lacks(t, l.run("status"), "->")
		})
		l.part("a snapshot of older hardware", func(t *testing.T, l *lab) {
			// The snapshot is of the old hardware, and of a lab that was running.
			l.run("snapshot", "restore", "clean slate")
			equal(t, "db after the second restore", l.ssh("db", "nproc; "+marks), "1\nclean\nclean\nonce")
			equal(t, "the old forwarded port", greeting(port), "SSH-2.0-")
		})
		l.part("destroy", func(_ *testing.T, l *lab) {
			l.run("suspend", "web")
			l.says(0, words("destroy -f"), "last words of db")
			l.checkGone(id)
		})
	})
}

// It ends the rootless daemon that other tests use, so it runs alone.
func TestAGuestThatLibvirtSavedAtALogoutSleepsUntilUp(t *testing.T) {
	needDebian13(t)
	needSoak(t)
	l := newLab(t, unprivileged, lean+"machines: {web: }\n")
	l.run("up")
	l.ssh("web", "echo kept >/dev/shm/mark")
	// This is what the daemon does when the user's session ends.
	l.virsh(t, "autostart", "--once", l.domain("web"))
	l.virsh(t, "managedsave", l.domain("web"))
	pid, _ := strconv.Atoi(strings.TrimSpace(readFile(t, home(userName)+"/.cache/libvirt/libvirtd.pid")))
	if pid <= 0 || syscall.Kill(pid, syscall.SIGTERM) != nil {
		t.Fatal("there is no daemon to end")
	}
	eventually(t, "the daemon has ended", func() bool { return syscall.Kill(pid, 0) != nil })
	sh(t, "find", home(userName)+"/.cache/libvirt", "-name", "autostarted", "-delete") // as a logout empties the runtime folder

	equal(t, "the machine after a look at it", l.status()["web"].State, "suspended")
	l.run("up")
	equal(t, "its memory", l.ssh("web", "cat /dev/shm/mark"), "kept")
}

// It restarts the daemon that other tests use, so it runs alone.
func TestASuspendedMachineSurvivesARestartOfTheDaemon(t *testing.T) {
	l := newLab(t, system, lean+"machines: {web: }\n")
	l.run("up")
	l.ssh("web", "echo kept >/dev/shm/mark")

	console := l.onTerminal("console")
	console.awaitOutput("Ctrl-]")
	follow := l.start("logs", "--follow")
	eventually(t, "the guest's words are on the console", func() bool {
		l.ssh("web", "echo from the guest | sudo tee /dev/console")
		return strings.Contains(console.output(), "from the guest")
	})
	console.types("echoed by the guest\r")
	console.awaitOutput("echoed by the guest")
	console.types("\x1d")
	console.exits(0)
	follow.awaitOutput("echoed by the guest")
	contains(t, l.run("logs", "web"), "SeaBIOS", "from the guest")
	_ = follow.Process.Signal(os.Interrupt)
	follow.exits(130)

	l.run("suspend")
	_, prefix := l.identity()
	l.virsh(t, "net-destroy", prefix)
	l.virsh(t, "pool-destroy", "default")
	pid, _ := strconv.Atoi(strings.TrimSpace(readFile(t, "/run/libvirtd.pid")))
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the daemon has ended", func() bool { return syscall.Kill(pid, 0) != nil })
	l.says(1, words("status"), "connecting to qemu:///system", "systemctl enable --now libvirtd")
	sh(t, "sh", "-c", "libvirtd --daemon </dev/null >/dev/null 2>&1")

	contains(t, l.run("global-status"), "web", "suspended", l.dir)
	l.run("resume")
	equal(t, "the guest's memory", l.ssh("web", "cat /dev/shm/mark"), "kept")
}

func TestEditsThatDiscardDataNeedRecreateAndAConfirmation(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "  halt_timeout: 1s\nmachines: {web: {count: 2, disk: 2, disks: [1]}}\n")
	l.startBlank()
	l.says(0, words("halt web1"), "web1 did not shut down within 1s", "web1: stopped")
	key := l.read(".mctl/machines/web1/id_ed25519")

	l.edit("count: 2, disk: 2, disks: [1]", "count: 1, disk: 1")
	contains(t, l.run("status"), "disk: 2 GiB -> 1 GiB (up --recreate)", "disks.disk1: 1 GiB -> none (up --recreate)", "left over")
	l.startBlank()
	contains(t, l.virsh(t, "domblklist", l.domain("web1")), "disk-disk1")
	l.says(2, words("up --recreate"), "no terminal")
	l.says(0, words("up --recreate --dry-run"), "web1  recreate", "no longer in the machinefile: web2")
	l.edit("disk: 1", "disk: 1, memory: 9000GiB")
	l.says(1, words("up --recreate -f"), "--overcommit")
	l.says(1, words("reload -f"), "--overcommit")
	l.edit(", memory: 9000GiB", "")
	equal(t, "web1 after those refusals", l.status()["web1"].State, "running")
	equal(t, "the key before any recreate", l.read(".mctl/machines/web1/id_ed25519"), key)

	l.says(3, words("up --recreate -f"), "web1: destroyed", "web1: creating")
	l.startBlank()
	lacks(t, l.virsh(t, "vol-list", "default"), l.domain("web1")+"+disk")
	lacks(t, l.read(".mctl/machines/web1/id_ed25519"), key)

	l.run("halt", "-f", "web2")
	l.virsh(t, "vol-delete", "--pool", "default", l.domain("web2")+"+root.qcow2")
	l.edit("count: 1", "count: 3")
	l.says(1, words("up web2"), "would discard its other disks")
	contains(t, l.run("status", "web2"), "its disk was removed")
	l.says(0, words("up --dry-run"), "web2  refuse", "would discard its other disks", "web3  create")
}

func TestASnapshotIsOfAllMachinesOrOfNone(t *testing.T) {
	t.Parallel()
	proxy := newFaultyProxy(t)
	l := newBlankLab(t, system, "machines: {web: {count: 3}, efi: {firmware: uefi, autostart: false, memory: 64MiB}}\n")
	l.env = []string{"MCTL_URI=" + proxy.uri}
	l.startBlank("all")
	snapshots := func() (all string) {
		for i := 1; i <= 3; i++ {
			all += l.virsh(t, "snapshot-list", "--name", l.domain(fmt.Sprint("web", i)))
		}
		return all
	}
	if !onDebian13() {
		l.says(2, words("snapshot save one"), "efi cannot be saved", "UEFI")
		equal(t, "the snapshots after a refusal", snapshots(), "")
	}

	proxy.set(fault{procedure: procSnapshotCreateXML, code: errInternal, message: "No space left on device", after: 2, times: 1})
	l.says(1, words("snapshot save one web"), "no snapshot was saved", "No space left on device")
	equal(t, "the snapshots after a failure", snapshots(), "")
	equal(t, "the states after a failure", l.states(), "running running running running")

	// The third machine's call never reaches the daemon, which holds the save up while it is killed.
	proxy.set(fault{procedure: procSnapshotCreateXML, after: 2, times: 1, first: func() { select {} }})
	save := l.start("snapshot", "save", "one", "web")
	eventually(t, "two machines are saved", func() bool { return strings.Count(save.output(), ": saved") == 2 })
	_ = save.Process.Kill()
	save.exits(-1)
	equal(t, "the states during a save", l.states(), "paused paused paused running")
	lacks(t, l.run("snapshot", "list"), "one")
	proxy.set()
	l.says(0, words("halt -f efi"), "undoing a snapshot")
	equal(t, "the snapshots after a crash", snapshots(), "")
	equal(t, "the states after a crash", l.states(), "running running running stopped")

	l.run("halt", "-f")
	l.run("snapshot", "save", "cold", "web")
	l.run("snapshot", "save", "-f", "cold", "web")
	equal(t, "the number of snapshots after a replacement", strings.Count(snapshots(), "mctl-"), 3)
	l.startBlank("web1")
	l.run("snapshot", "restore", "cold")
	equal(t, "the states after restoring stopped machines", l.states(), "stopped stopped stopped stopped")
	l.run("snapshot", "delete", "cold", "web[1:2]")
	equal(t, "the number of snapshots after a delete", strings.Count(snapshots(), "mctl-"), 1)
}
