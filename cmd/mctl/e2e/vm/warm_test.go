//go:build realvm

package vm

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// ownTraits prints what no two machines may share, a line each.
const ownTraits = `hostname; sudo cat /etc/machine-id /etc/ssh/*.pub .ssh/authorized_keys /sys/class/net/e*/address
ip -o -4 address show scope global | grep -o 'inet [^ ]*'`

func TestClonesOfATemplateShareNothingAndLiveLikeOtherMachines(t *testing.T) {
	eachBackend(t, []backend{system}, anyOf(remote, unprivileged), func(t *testing.T, b backend) { testClones(t, b, "LEAN") })
}

func TestClonesOfACloudImageAreNotNewToCloudInit(t *testing.T) {
	eachBackend(t, nil, anyOf(rootless, system), func(t *testing.T, b backend) {
		l := testClones(t, b, "CLOUD")
		uuid := b.virsh(t, "domuuid", l.domain("web1"))
		// Its first cold boot is not taken for that of a new instance, or of one with other NICs.
		instance := l.ssh("web1", "ls /var/lib/cloud/instances")
		contains(t, instance, uuid+"-")
		equal(t, "the instance before a cold boot", l.ssh("web1", "cat /var/lib/cloud/data/previous-instance-id"), instance)
	})
}

func TestAMachineThatCannotStartWarmBootsColdAndSaysWhy(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, `
machines:
  own: {cloud_init: {runcmd: [id]}}
  nests: {nested: true}
  unbootable: {memory: 40MiB}
`)
	l.says(3, words("up --warm"), "booting own cold: its cloud_init", "booting nests cold: the state of nested", "booting unbootable cold, for want of a template")

	l.edit("40MiB", "40MiB, boot_timeout: 1h")
	up := l.start("up", "--warm", "--recreate", "-f", "unbootable")
	up.awaitOutput("template/unbootable: waiting for SSH")
	template := filepath.Base(strings.TrimSuffix(l.keyOfTemplate(), "/.mctl/machines/template/id_ed25519"))
	contains(t, l.virsh(t, "list"), template)
	_ = up.Process.Kill()
	eventually(t, "the template has gone with mctl", func() bool { return !strings.Contains(l.virsh(t, "list", "--all"), template) })
}

func TestTemplatesAreListedReplacedAndRemovedWithTheirImage(t *testing.T) {
	eachBackend(t, nil, []backend{system}, func(t *testing.T, b backend) {
		// An image of its own, which no other test uses.
		l := newLab(t, b, strings.Replace(lean, "${env:LEAN}", "own.box", 1)+"machines: {web: {start: warm}}")
		sh(t, "sh", "-c", `{ cat "$1"; head -c 512 /dev/zero | gzip; } >"$2"`, "sh", image("lean.box"), l.path("own.box"))
		l.run("up")
		digest := sh(t, "sha256sum", l.path("own.box"))[:32]
		contains(t, l.run("image", "list", "--json"), `"template": "mctl-warm-`+digest)
		savedMemory := func() string { return sh(t, "sh", "-c", "ls /var/lib/libvirt/images/mctl-warm-"+digest+"*+memory") }

		sh(t, "truncate", "-s", "1M", savedMemory())
		l.says(0, words("up --recreate -f"), "dropping a template: its files are damaged", "template/web: saved")
		sh(t, "dd", "if=/dev/zero", "of="+savedMemory(), "bs=4096", "seek=17", "count=1000", "conv=notrunc")
		l.says(0, words("up --recreate -f"), "booting web cold: restoring the saved memory")
		l.says(0, words("up --recreate -f"), "template/web: saved")
		sh(t, "sh", "-c", `printf '\003' | dd of="$1" bs=1 seek=16 conv=notrunc`, "sh", savedMemory())
		l.says(0, words("up --recreate -f"), "booting web cold: libvirt saves memory in a format that mctl does not know (version 3")

		l.says(1, words("image remove own.box"), "in use by "+l.domain("web"))
		contains(t, l.run("image", "prune", "--dry-run"), "only its templates go")
		l.destroy()
		l.run("image", "remove", "own.box")
		lacks(t, l.virsh(t, "vol-list", "default"), digest)
	})
}

func TestATemplateWhoseCloneNeverAnswersIsDropped(t *testing.T) {
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() {
		l := newLab(t, system, strings.Replace(lean, "3m", "2m", 1)+"machines: {web: {start: warm}}\n")
		// A template is reached through a port on loopback, so only the clone is cut off.
		rule := words("OUTPUT -p tcp --dport 22 -j DROP")
		sh(t, append([]string{"iptables", "-A"}, rule...)...)
		up := l.start("up")
		up.awaitOutput("booting web cold: its clone did not take up its identity")
		sh(t, append([]string{"iptables", "-D"}, rule...)...)
		up.exits(0)
		lacks(t, l.volumes(), "mctl-warm-")
	})
}

func testClones(t *testing.T, b backend, image string) *lab {
	file := fmt.Sprintf(`
defaults: {image: "${env:%s}", memory: 320MiB, boot_timeout: 20m, start: warm, networks: back, disks: [{size: 1, serial: data}]}
networks: {back: {}}
machines: {web: {count: 2}}
provision:
  - shell: hostname >>/var/tmp/provisioned
`, image)
	l := newLab(t, b, file+"  - {hosts: web2, ansible: {playbook: site.yml, become: true, accelerate: mitogen}}")
	l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{shell: '{ id -un; cat /proc/$PPID/cmdline; } >/var/tmp/mitogen'}]}]`)
	up := l.start("up", "--timings")
	up.awaitOutput("template/web1: waiting for SSH")
	templateKey := l.path("template-key")
	sh(t, "install", "-m", "600", "-o", b.user, l.keyOfTemplate(), templateKey)
	contains(t, up.exits(0).output(), "template/web1: saved", "web2: cloning", "  cloning: ")
	lacks(t, up.output(), "cold")
	contains(t, l.ssh("web2", "cat /var/tmp/mitogen"), "root\n", "mitogen:")

	// Another lab finds the template, and needs it no longer than it takes to start.
	other := newLab(t, b, strings.Replace(file, "{web: {count: 2}}", "{db: {}, cut: {}}", 1))
	cut := other.start("up", "cut")
	cut.awaitOutput("cut: waiting for SSH")
	_ = cut.Process.Kill()
	lacks(t, other.says(0, words("up --wait db"), "db: cloning"), "template/", "cold")
	// The kill may have come after the clone was whole.
	if status := other.status(); status["cut"].State == "running" && (status["cut"].SSH.Key == "" || status["cut"].Networks["back"] == status["db"].Networks["back"]) {
		t.Errorf("an unfinished clone runs beside db: %+v", status)
	}

	owners := map[string]string{}
	for name, l := range map[string]*lab{"web1": l, "web2": l, "db": other} {
		traits := l.ssh(name, ownTraits)
		for trait := range strings.Lines(traits + "\n" + l.ssh(name, "od -An -N16 -tx1 /dev/urandom") + "\n") {
			if (b == rootless || b == unprivileged) && strings.HasPrefix(trait, "inet ") {
				trait = l.dir + ": " + trait // there, no network reaches beyond its lab
			}
			if owners[trait] != "" {
				t.Errorf("%s and %s share %s", owners[trait], name, trait)
			}
			owners[trait] = name
		}
		uuid := b.virsh(t, "domuuid", l.domain(name))
		contains(t, traits, name+"\n"+strings.ReplaceAll(uuid, "-", ""), l.status()[name].Networks["back"])
		for nic := range strings.Lines(b.virsh(t, "domiflist", l.domain(name))) {
			contains(t, traits, strings.Fields(nic)[4])
		}
		equal(t, "what provisioning left", l.ssh(name, "cat /var/tmp/provisioned"), name)
		l.checkClock(name)

		config := l.run("ssh-config", name)
		l.write("config", strings.Replace(config, l.status()[name].SSH.Key, templateKey, 1))
		for _, user := range []string{l.status()[name].SSH.User, "root"} {
			contains(t, l.startProgram(l.program("ssh", "-F", "config", "-l", user, name, "true")).exits(255).output(), "Permission denied")
		}
	}
	other.destroy()
	if !soaking() {
		return l
	}
	l.part("a clone is saved, suspended and booted", func(t *testing.T, l *lab) {
		l.ssh("web1", "ping -c1 web2 && echo kept | sudo tee /dev/vdb")

		l.ssh("web1", "echo saved >/dev/shm/mark")
		l.run("snapshot", "save", "one", "web1")
		l.ssh("web1", "echo dirty >/dev/shm/mark")
		before := l.ssh("web1", ownTraits)
		l.run("suspend", "web1")
		l.run("resume", "web1")
		l.run("reload", "web1")
		equal(t, "the identity after a cold boot", l.ssh("web1", ownTraits), before)
		equal(t, "the data after a cold boot", l.ssh("web1", "ping -c1 web2 >/dev/null; cat /var/tmp/provisioned; sudo head -c4 /dev/vdb"), "web1\nkept")
		if image == "LEAN" {
			l.run("snapshot", "restore", "one")
			equal(t, "the memory after a restore", l.ssh("web1", "ping -c1 web2 >/dev/null; cat /dev/shm/mark"), "saved")
		}
	})
	return l
}

// keyOfTemplate returns the client key of the template that the lab is making, which is on the disk only that long.
func (l *lab) keyOfTemplate() string {
	l.t.Helper()
	keys, _ := filepath.Glob(l.path(".mctl/scratch/*/.mctl/machines/template/id_ed25519"))
	if len(keys) != 1 {
		l.t.Fatalf("want the key of one template, have %q", keys)
	}
	return keys[0]
}
