//go:build realvm

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

type orphan struct {
	ID, Path, Kept string
	Machines       []string
	Removed        bool
}

// prune runs `mctl prune` outside any lab, and returns what it found by id.
func prune(t *testing.T, b backend, args ...string) map[string]orphan {
	t.Helper()
	var found struct{ Labs []orphan }
	if err := json.Unmarshal([]byte(nowhere(t, b).run(append([]string{"prune", "--json"}, args...)...)), &found); err != nil {
		t.Fatal(err)
	}
	orphans := map[string]orphan{}
	for _, o := range found.Labs {
		orphans[o.ID] = o
	}
	return orphans
}

func nowhere(t *testing.T, b backend) *lab { return &lab{t: t, backend: b, dir: "/"} }

func (l *lab) id() string {
	id, _ := l.identity()
	return id
}

// moveAway takes the lab's folder into another.
func (l *lab) moveAway() {
	l.t.Helper()
	far, err := os.MkdirTemp(scratch, "far")
	if err != nil {
		l.t.Fatal(err)
	}
	sh(l.t, "chown", l.user, far)
	sh(l.t, "mv", l.dir, far)
	l.dir = filepath.Join(far, filepath.Base(l.dir))
}

func TestPruneRemovesALabWhoseFolderIsGoneWithItsHelpersAndPorts(t *testing.T) {
	eachBackend(t, []backend{rootless}, []backend{system, unprivileged, remote}, func(t *testing.T, b backend) {
		onOwnHost(t, func() {
			port := freePort()
			l := newPatientLab(t, b, fmt.Sprintf("networks: {a: {}}\nmachines: {web: {ports: '%d:80', networks: a}, db: {disks: [1]}}\n", port))
			l.start("up").booting("web", "db")
			id := l.id()
			contains(t, sh(t, "ps", "axww"), "_relay "+id)
			outside := nowhere(t, b)
			outside.says(0, words("prune"), "no lab has lost its folder")
			outside.says(2, []string{"prune", "-f", l.dir}, "`mctl destroy` removes one that is still in its folder")

			t.Log("a snapshot from before a move does not bring the old folder back")
			l.run("halt", "-f")
			l.run("snapshot", "save", "before")
			l.moveAway()
			l.run("snapshot", "restore", "before")
			equal(t, "orphans after the restore", len(prune(t, b, "--dry-run")), 0)
			l.start("up").booting("web", "db")

			l.virsh(t, "destroy", l.domain("db"))
			l.virsh(t, "undefine", "--snapshots-metadata", l.domain("db"))
			trash := filepath.Join(filepath.Dir(l.dir), ".Trash-1000")
			sh(t, "mv", l.dir, trash)
			outside.says(2, words("prune"), l.dir, "web", "no terminal", "-f")
			question := outside.onTerminal("prune")
			question.awaitOutput("[y/N]")
			question.types("n\n")
			question.exits(1)

			t.Log("a folder that comes back while the question stands keeps its machines")
			question = outside.onTerminal("prune")
			question.awaitOutput("[y/N]")
			sh(t, "mv", trash, l.dir)
			question.types("y\n")
			question.exits(0)
			equal(t, "web", l.status()["web"].State, "running")

			sh(t, "rm", "-r", l.dir)
			equal(t, "what prune did", fmt.Sprint(prune(t, b, "-f")), fmt.Sprint(map[string]orphan{id: {id, l.dir, "", []string{"web"}, true}}))
			l.checkGone(id)
			portIsFree(t, port)
		})
	})
}

func TestPruneSparesEveryLabThatMayStillBeWanted(t *testing.T) {
	t.Parallel()
	onOwnHost(t, func() {
		const file = "machines: {web: }\n"
		empty := holdings(t)
		renamed, read, changed, stateless := newPatientLab(t, system, file), newPatientLab(t, system, file), newPatientLab(t, system, file), newPatientLab(t, system, file)
		replaced := newPatientLab(t, system, fmt.Sprintf("machines: {web: {ports: '%d:80'}}\n", freePort()))
		unmounted, otherClients := newPatientLab(t, system, file), newPatientLab(t, system, file)
		otherUsers := newPatientLab(t, backend{"system-as-user", userName, "qemu:///system"}, file)

		disk, mount := t.TempDir(), filepath.Dir(unmounted.dir)
		sh(t, "mv", unmounted.dir, disk)
		sh(t, "mount", "--bind", disk, mount)
		asOtherClient := func(args string) *process {
			return otherClients.startProgram(otherClients.program("unshare", "--uts", "sh", "-c", "hostname elsewhere && exec mctl "+args))
		}
		asOtherUser := func(args ...string) *process {
			group, err := user.LookupGroup("libvirt")
			if err != nil {
				t.Fatal(err)
			}
			gid, _ := strconv.Atoi(group.Gid)
			command := otherUsers.program("mctl", args...)
			command.SysProcAttr.Credential.Groups = []uint32{uint32(gid)}
			return otherUsers.startProgram(command)
		}
		ups := []*process{asOtherClient("up"), asOtherUser("up")}
		for _, l := range []*lab{renamed, read, changed, stateless, replaced, unmounted} {
			ups = append(ups, l.start("up"))
		}
		for _, up := range ups {
			up.booting("web")
			system.virsh(t, "destroy", (&lab{dir: up.Dir}).domain("web")) // only to spare the CPU
		}
		renamedID, replacedID, unmountedID := renamed.id(), replaced.id(), unmounted.id()

		sh(t, "mv", renamed.dir, renamed.dir+"2")
		renamed.dir += "2"
		read.moveAway()
		read.run("status")
		// Only its network is left to say where this one went.
		changed.moveAway()
		changed.run("halt")
		system.virsh(t, "undefine", changed.domain("web"))
		sh(t, "rm", "-r", stateless.path(".mctl"))
		sh(t, "find", otherClients.dir, otherUsers.dir, "-mindepth", "1", "-delete")
		sh(t, "umount", mount)
		// Another lab, with a machine of the same name, now lives where this one did.
		successor := newPatientLab(t, system, file)
		successor.start("up").booting("web")
		sh(t, "rm", "-r", replaced.dir)
		sh(t, "mv", successor.dir, replaced.dir)
		successor.dir = replaced.dir
		successor.run("halt", "-f")

		found := prune(t, system, "-f")
		equal(t, "the number of orphans", len(found), 3)
		equal(t, "the renamed lab", found[renamedID].Kept, "it has moved to "+renamed.dir)
		contains(t, found[unmountedID].Kept, "its disk is not mounted on "+mount)
		equal(t, "the replaced lab was removed", found[replacedID].Removed, true)
		replaced.checkGone(replacedID)
		equal(t, "its successor", successor.status()["web"].State, "stopped")
		equal(t, "the root disks that stay", strings.Count(system.virsh(t, "vol-list", "default"), "+root.qcow2\n"), 8)

		equal(t, "the unmounted lab, named, was removed", prune(t, system, "-f", unmounted.dir)[unmountedID].Removed, true)
		contains(t, asOtherClient("prune -f").exits(0).output(), "removed lab")
		contains(t, asOtherUser("prune", "-f").exits(0).output(), "removed lab")
		for _, l := range []*lab{renamed, read, changed, stateless, successor} {
			l.says(0, words("destroy -f"), "1 machine destroyed")
		}
		checkHoldings(t, empty)
	})
}
