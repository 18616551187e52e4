//go:build realvm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// smallDisk mounts a filesystem of that size, until the test has destroyed its labs.
func smallDisk(t *testing.T, size string) string {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "disk")
	if err != nil {
		t.Fatal(err)
	}
	sh(t, "mount", "-t", "tmpfs", "-o", "size="+size, "tmpfs", dir)
	t.Cleanup(func() { sh(t, "umount", "--lazy", dir) })
	return dir
}

// fill takes all the room that is left in dir, and returns the file that has it.
func fill(t *testing.T, dir string) string {
	t.Helper()
	filler := filepath.Join(dir, "filler")
	contains(t, sh(t, "sh", "-c", `! LC_ALL=C cat /dev/zero >>"$0"`, filler), "No space left")
	return filler
}

// smallPool returns the folder of a new storage pool, and the line that makes a lab use it.
func smallPool(t *testing.T, size string) (dir, setting string) {
	t.Helper()
	dir = smallDisk(t, size)
	name := filepath.Base(dir)
	system.virsh(t, "pool-create-as", name, "dir", "--target", dir)
	t.Cleanup(func() { system.virsh(t, "pool-destroy", name) })
	return dir, "libvirt: {pool: " + name + "}\n"
}

func TestAFullDiskIsNamedLosesNothingAndDoesNotStopADestroy(t *testing.T) {
	t.Parallel()
	pool, setting := smallPool(t, "8M")
	folder := smallDisk(t, "2M")
	l := newPatientLab(t, system, setting+"machines: {web: , db: }\n")
	sh(t, "mv", l.dir, folder)
	l.dir = filepath.Join(folder, "lab")

	filler := fill(t, pool)
	l.says(1, words("up web"), "uploading volume")
	equal(t, "the pool after a failed upload", sh(t, "ls", "--hide", l.domain("web")+"+base-*", pool), "filler") // and web's empty claim
	sh(t, "rm", filler)
	l.start("up", "web").booting("web")

	key := l.read(".mctl/machines/web/id_ed25519")
	fill(t, folder)
	l.says(1, words("up db"), "no space left on device")
	equal(t, "the states", l.states(), "running not_created")
	equal(t, "web's key", l.read(".mctl/machines/web/id_ed25519"), key)
	fill(t, pool)
	fill(t, folder)
	id := l.id()
	l.destroy()
	lacks(t, sh(t, "ls", pool), id)
}

func TestAGuestThatFillsThePoolIsPausedAndGoesOnWhenThereIsRoom(t *testing.T) {
	needSoak(t)
	t.Parallel()
	pool, setting := smallPool(t, "1G")
	l := newLab(t, system, lean+setting+"machines: {web: }\n")
	filler := fill(t, pool)
	l.says(1, words("up"), "uploading volume")
	sh(t, "rm", filler)
	l.run("up")
	fill(t, pool)
	l.ssh("web", "(sleep 2; head -c 20M /dev/zero | tr '\\0' x >big; sync; touch written) >/dev/null 2>&1 &")
	eventually(t, "web is paused", func() bool { return l.status()["web"].State == "paused" })
	sh(t, "rm", filler)
	l.run("up")
	equal(t, "what the guest wrote", l.ssh("web", "until [ -e written ]; do sleep 1; done; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; tr -cd x <big | wc -c"), fmt.Sprint(20<<20))
}

func TestWhatIsRemovedByHandIsReportedAndRepaired(t *testing.T) {
	t.Parallel()
	pool, setting := smallPool(t, "16M")
	l := newPatientLab(t, system, setting+"networks: {a: {}}\nmachines: {web: {networks: a, disks: [1]}, db: }\n")
	l.start("up").booting("web", "db")
	l.run("halt", "-f")
	notes := func(machine string) string { return strings.Join(l.status()[machine].Notes, "\n") }
	remove := func(pattern string) {
		files, _ := filepath.Glob(filepath.Join(pool, pattern))
		l.virsh(t, "vol-delete", files[0])
	}
	root := filepath.Join(pool, l.domain("web")+"+root.qcow2")
	sh(t, "qemu-io", "-c", "write -P 0x6d 1M 4k", root)

	remove("*web+disk-*")
	contains(t, notes("web"), "one of its further disks was removed")
	remove("mctl-base-*.img")
	l.virsh(t, "net-destroy "+l.domain("a")+"; net-undefine "+l.domain("a"))
	contains(t, notes("web"), "the image under its disk was removed", "it has lost its network "+l.domain("a"))
	contains(t, l.start("up", "web").booting("web").output(), "disk disk1 of web was removed")
	equal(t, "what is wrong after an up", notes("web"), "not ready")

	t.Log("state files that are cut short")
	l.run("halt", "-f")
	sh(t, "qemu-io", "-c", "read -P 0x6d 1M 4k", root)
	sh(t, "truncate", "-s", "20", l.path(".mctl/machines/db/machine.json"), l.path(".mctl/machines/web/id_ed25519"))
	contains(t, notes("db"), "can only be destroyed", "machine.json is damaged")
	l.says(1, words("up db"), "mctl destroy db")
	l.says(3, words("up web"), "id_ed25519")
	sh(t, "qemu-io", "-c", "read -P 0x6d 1M 4k", root)

	id, management := l.identity()
	l.virsh(t, "undefine "+l.domain("web")+"; net-destroy "+management+"; net-undefine "+management)
	remove("*db+root*")
	l.destroy()
	lacks(t, sh(t, "ls", pool), id)
}

func TestCommandsWaitForASaveThatAKilledMctlLeftUnderWay(t *testing.T) {
	t.Parallel()
	// A domain is paused while it is saved, and a call to resume or save it waits for the end of that.
	paused := make(chan string, 1)
	finishSave := func() {
		if out, err := exec.Command("virsh", "-c", "qemu:///system", "managedsave", <-paused).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
	proxy := newFaultyProxy(t,
		fault{procedure: procDomainResume, times: 1, first: finishSave},
		fault{procedure: procDomainSave, times: 1, first: finishSave})
	l := newPatientLab(t, system, "machines: {web: }\n")
	l.env = []string{"MCTL_URI=" + proxy.uri}
	l.start("up").booting("web")
	beginSave := func() {
		l.virsh(t, "suspend", l.domain("web"))
		paused <- l.domain("web")
	}
	beginSave()
	l.start("up").booting("web")
	equal(t, "the state after up", l.states(), "running")
	beginSave()
	l.run("suspend")
	equal(t, "the state after suspend", l.states(), "suspended")
	equal(t, "saves that did not come between", proxy.unused(), 0)
}

// testLostNetwork removes the management network from under a running guest.
func testLostNetwork(t *testing.T, l *lab, machine string) {
	l.ssh(machine, "echo kept >/dev/shm/mark")
	_, management := l.identity()
	l.virsh(t, "net-destroy "+management+"; net-undefine "+management)
	contains(t, l.run("status", machine), "it has lost its network "+management)
	l.says(0, []string{"up", machine}, "suspended and resumed")
	equal(t, "the guest's memory", l.ssh(machine, "cat /dev/shm/mark"), "kept")
	lacks(t, l.run("status", machine), "lost")
}
