//go:build realvm

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"mctl/pkg/engine"
)

// withOwnCache gives a lab a cache that no other test uses, which must be empty once all that were
// made later are destroyed and it is pruned. The image store stays the user's.
func (l *lab) withOwnCache() *lab {
	own, store := filepath.Join(filepath.Dir(l.dir), "home"), filepath.Join(home(l.user), ".local/share/mctl/store")
	l.startProgram(l.program("sh", "-ec", `mkdir -p "$1/checkpoints" "$2"; ln -s "$2" "$1/store"`, "sh", own, store)).exits(0)
	l.env = append(l.env, "MCTL_HOME="+own)
	l.t.Cleanup(func() {
		l.destroy()
		ids := l.checkpoints()
		l.run("cache", "prune", "--all")
		equal(l.t, "what is left in the cache", sh(l.t, "ls", "--ignore="+strings.Repeat("?", engine.TemplateIDLength), own+"/checkpoints"), "")
		lacks(l.t, l.volumes(), ids...)
	})
	return l
}

// checkOut returns a new lab in a copy of the folder.
func (l *lab) checkOut(folder string) *lab {
	l.t.Helper()
	other := newLabIn(l.t, l.backend, folder, "")
	sh(l.t, "rsync", "-rlpo", "--exclude=.mctl", l.dir+"/", other.dir)
	other.env = l.env
	return other
}

func (l *lab) checkpoints() (ids []string) {
	l.t.Helper()
	var listed struct{ Checkpoints []struct{ ID string } }
	if err := json.Unmarshal([]byte(l.run("cache", "list", "--json")), &listed); err != nil {
		l.t.Fatal(err)
	}
	for _, c := range listed.Checkpoints {
		ids = append(ids, c.ID)
	}
	return ids
}

func TestAnEtcdClusterIsRestoredRunningAndLivesLikeAnyOtherLab(t *testing.T) {
	backends := []backend{system}
	if soaking() {
		backends = anyOf(unprivileged, remote, system)
	}
	// Not in parallel: a lab of another test could take the addresses between the save and the restore.
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { testEtcdCheckpoint(t, b) })
	}
}

func testEtcdCheckpoint(t *testing.T, b backend) {
	first := newExample(t, b, "etcd", "", "IMAGE="+image("etcd.box"))
	first.withOwnCache()
	first.edit("  - name: healthy", `  - {name: data, hosts: node1, shell: etcdctl put colour green, cache: {inputs: []}}
  - name: healthy`)
	first.write("machinefile.local.yaml", `hooks: [{event: after_ready, command: 'echo $MCTL_MACHINE >>ready.log'}]`)
	first.says(0, words("up"), "cache miss: etcd: it has no checkpoint yet", "saved checkpoint")
	const identity = "cat /etc/machine-id /etc/ssh/*.pub /sys/class/net/eth0/address; cut -d' ' -f1,22 /proc/$(pidof etcd)/stat"
	saved, savedKey := first.ssh("node2", identity), first.read(".mctl/machines/node2/id_ed25519")
	first.ssh("node1", "etcdctl put colour red")
	first.destroy()
	sh(t, "rm", first.path("ready.log"))

	l := first.checkOut("a fresh checkout")
	l.part("a hit", func(t *testing.T, l *lab) {
		l.says(0, words("up --dry-run"), "cache hit: restoring the lab after step data", "node1  restore  healthy")
		lacks(t, l.says(0, words("up"), "cache hit: restoring the lab after step data", "step healthy: done"), "step etcd", "step data:", "warning")
		equal(t, "what was saved", l.ssh("node3", "etcdctl get --print-value-only colour"), "green")
		equal(t, "node2, with the id and start time of its etcd", l.ssh("node2", identity), saved)
		equal(t, "the hooks that ran", len(strings.Fields(l.read("ready.log"))), 3)
		clock, _ := strconv.ParseInt(l.ssh("node1", "date +%s"), 10, 64)
		if lag := time.Since(time.Unix(clock, 0)).Abs(); lag > 10*time.Second {
			t.Errorf("the clock is %s off", lag)
		}
		l.write("old-key", savedKey)
		sh(t, "chmod", "600", l.path("old-key"))
		l.write("old-config", strings.ReplaceAll(l.run("ssh-config", "node2"), l.path(".mctl/machines/node2/id_ed25519"), l.path("old-key")))
		contains(t, l.startProgram(l.program("ssh", "-F", "old-config", "-o", "BatchMode=yes", "node2", "true")).exits(255).output(), "Permission denied")
	})
	l.part("an edit", func(t *testing.T, l *lab) {
		const template = "roles/etcd/templates/start-etcd.j2"
		l.write(template, strings.Replace(l.read(template), "3000", "4000", 1))
		l.says(0, words("status"), "since step etcd ran, "+template+" changed")
		lacks(t, l.says(0, words("up"), "since step etcd ran"), "step etcd:")
		l.says(0, words("up --recreate --dry-run"), "cache miss: etcd: "+template+" changed")
		contains(t, l.run("cache", "prune", "--all"), "removed ", "it is in use by "+l.domain("node1"))
	})
	l.part("a snapshot, a halt and a package", func(t *testing.T, l *lab) {
		l.ssh("node3", "echo before >mark")
		l.run("snapshot", "save", "mark", "node3")
		l.ssh("node3", "rm mark")
		l.run("snapshot", "restore", "mark")
		l.run("halt", "node3")
		if soaking() {
			l.run("package", "node3", "--output", "node3.box")
			contains(t, sh(t, "tar", "-tf", l.path("node3.box")), "box.img")
		}
		l.run("up", "node3")
		equal(t, "node3 after a cold boot", l.ssh("node3", "cat mark; sudo start-etcd >/dev/null 2>&1; etcdctl get --print-value-only colour"), "before\ngreen")
	})
}

const twoCached = lean + `
networks: {back: {}}
machines:
  node: {count: 2, networks: back, disks: [{size: 1, serial: data}]}
provision:
  - {name: fill, shell: "echo saved >/dev/vdb; echo saved >/var/tmp/mark", cache: true}
`

// together runs mctl in all the labs at once, and returns what each has printed.
func together(labs []*lab, line string) (outputs []string) {
	var running []*process
	for _, l := range labs {
		running = append(running, l.start(words(line)...))
	}
	for _, p := range running {
		outputs = append(outputs, p.exits(0).output())
	}
	return outputs
}

func TestFourRootlessLabsShareOneCheckpointAndHearOnlyTheirOwnGuests(t *testing.T) {
	t.Parallel()
	first := newLab(t, unprivileged, twoCached).withOwnCache()
	missing := []*lab{first, first.checkOut("second")}
	for _, output := range together(missing, "up") {
		contains(t, output, "cache miss: fill")
	}
	together(missing, "destroy -f")
	ids := first.checkpoints()
	if len(ids) != 1 {
		t.Fatalf("two labs that missed together left the checkpoints %q", ids)
	}

	labs := []*lab{missing[0], missing[1], first.checkOut("third"), first.checkOut("fourth")}
	for _, output := range together(labs, "up") {
		contains(t, output, "cache hit")
	}
	drawn := map[string]bool{}
	for i, l := range labs {
		// Each node2 has the same address, and a further one that tells the labs apart.
		drawn[l.ssh("node2", fmt.Sprintf("sudo ip address add 10.9.9.%d/24 dev eth1; echo %[1]d | sudo tee /dev/vdb >/dev/null; sync; od -An -N16 -tx1 /dev/urandom", 10+i))] = true
	}
	equal(t, "different random numbers", len(drawn), len(labs))
	for i, l := range labs {
		equal(t, "whom node1 hears", l.ssh("node1", fmt.Sprintf("sudo ip address add 10.9.9.1/24 dev eth1; ping -c1 -w60 10.9.9.%d >/dev/null; ", 10+i)+"for n in 10 11 12 13; do (ping -c1 -W3 10.9.9.$n >/dev/null && echo $n) & done; wait"), fmt.Sprint(10+i))
		for _, part := range []string{"root.qcow2", "disk-data.qcow2"} {
			contains(t, l.virsh(t, "vol-dumpxml", "--pool", "default", l.domain("node1")+"+"+part), "mctl-cache-"+ids[0]+"-node1+"+part)
		}
	}
	labs[0].run("up", "--recreate", "-f")
	equal(t, "what a further lab finds on its disks", labs[0].ssh("node2", "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; sudo head -n1 /dev/vdb /var/tmp/mark -q"), "saved\nsaved")
}

func TestADamagedCheckpointOrAFullDiskLosesNoLab(t *testing.T) {
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() {
		pool, setting := smallPool(t, "2G")
		l := newLab(t, system, lean+setting+"machines: {web: }\nprovision: [{name: mark, shell: date +%N >/var/tmp/mark, cache: true}]\n").withOwnCache()
		const again = "up --recreate -f --warm"
		l.says(0, words("up --warm"), "web: cloning", "saved checkpoint")
		mark := l.ssh("web", "cat /var/tmp/mark")
		l.says(0, words(again), "cache hit")
		equal(t, "the mark of a restored clone", l.ssh("web", "cat /var/tmp/mark"), mark)

		damage := func(part, command string) {
			sh(t, "sh", "-ec", command, "sh", filepath.Join(pool, "mctl-cache-"+l.checkpoints()[0]+"-web+"+part))
		}
		damage("root.qcow2", `printf x | dd of="$1" bs=1 seek=300000 conv=notrunc`)
		l.says(0, words(again), "dropping checkpoint", "its files are damaged or gone", "step mark: done", "saved checkpoint")
		damage("memory", `dd if=/dev/zero of="$1" bs=4096 seek=17 count=1000 conv=notrunc`)
		l.says(0, words(again), "cannot be restored", "restoring the saved memory", "dropping checkpoint", "step mark: done", "saved checkpoint")

		l.destroy()
		l.run("cache", "prune", "--all")
		sh(t, "truncate", "-s", "-200M", fill(t, pool))
		l.says(0, words("up --warm"), "no checkpoint was saved: the disk is too full", "1 machine ready and provisioned")
		files, _ := os.ReadDir(pool)
		lacks(t, fmt.Sprint(files), "mctl-cache-")
	})
}

func TestACloudImageIsRestoredWithItsMemoryOrFromItsDisks(t *testing.T) {
	eachBackend(t, nil, []backend{remote, rootless}, keepingItsSubnets(func(t *testing.T, b backend) {
		memory := strconv.FormatBool(b == remote)
		l := newLab(t, b, `
machines:
  web: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 20m, sync: [{from: www, to: /srv/www}]}
provision: [{name: mark, shell: "date +%N >/srv/www/page", cache: {memory: `+memory+`}}]
`).withOwnCache()
		l.write("www/page", "from the host")
		l.run("up")
		const facts = "sudo cat /srv/www/page /etc/machine-id /etc/ssh/*.pub; ls /var/lib/cloud/instances"
		saved, boot := l.ssh("web", facts), l.ssh("web", "cat /proc/sys/kernel/random/boot_id")
		l.says(0, words("up --recreate -f"), "cache hit")
		equal(t, "the restored guest", l.ssh("web", facts), saved)
		equal(t, "whether it has booted", l.ssh("web", "cat /proc/sys/kernel/random/boot_id") != boot, memory == "false")
		if memory == "false" && !soakingLong() {
			return // it has just booted
		}
		l.run("reload", "--no-provision")
		_, rest, _ := strings.Cut(saved, "\n")
		equal(t, "the guest after a boot and a sync", l.ssh("web", facts), "from the host"+rest)
	}))
}
