//go:build realvm

package vm

import (
	"os"
	"strings"
	"testing"
)

// The first machine leaves a script for the second, as the control plane of a cluster does for its nodes.
const handOverInVagrant = `
Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("LEAN")
  config.vm.provider(:virtualbox) { |vb| vb.memory = 256 }
  config.trigger.after :up, run: { path: "hooks/report" }
  config.vm.provision "shell", inline: "hostname >>/vagrant/roll"
  config.vm.define "control" do |control|
    control.vm.provision "shell", inline: "umask 077; mkdir -p /vagrant/out; echo 'echo joined $(hostname)' >/vagrant/out/join; chmod +x /vagrant/out/join"
  end
  config.vm.define "node" do |node|
    node.vm.provision "shell", inline: "/vagrant/out/join >/vagrant/out/joined", privileged: false
  end
end
`

func TestAnImportedProjectHandsFilesOverThroughItsSharedFolder(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, []backend{system, remote}, func(t *testing.T, b backend) {
		l := newLabIn(t, b, "Réseaux (lab) & 100% it's", "")
		if err := os.Remove(l.path("machinefile.yaml")); err != nil {
			t.Fatal(err)
		}
		l.write("Vagrantfile", handOverInVagrant)
		l.write("hooks/report", "#!/bin/sh\necho the hook ran\n")
		l.write(".git/config", "[core]\n")
		sh(t, "chown", "-R", b.user, l.dir)
		l.run("import")
		t.Log(l.says(0, words("up"), "the hook ran"))
		equal(t, "on the host", l.read("roll")+l.read("out/joined"), "control\nnode\njoined node\n")
		equal(t, "in control", l.ssh("control", "cat /vagrant/out/joined; ls -A /vagrant | grep -c mctl; true"), "joined node\n0")

		l.part("what the host would run is not taken back", func(t *testing.T, l *lab) {
			file := l.read("machinefile.yaml")
			l.ssh("node", "cd /vagrant; mkdir .mctl; ln -s /etc etc; echo changed | sudo tee machinefile.yaml hooks/report .git/config .mctl/lab.json note")
			l.says(0, words("sync"), `".git", "hooks/report", "machinefile.yaml"`, `"etc"`)
			equal(t, "the machinefile", l.read("machinefile.yaml"), file)
			lacks(t, l.read("hooks/report")+l.read(".git/config")+l.read(".mctl/lab.json"), "changed")
			equal(t, "the note in control", l.ssh("control", "cat /vagrant/note"), "changed")
		})
		l.part("two versions", func(t *testing.T, l *lab) {
			l.ssh("node", "echo node >/vagrant/note; echo late >/vagrant/late")
			l.write("note", "host\n")
			l.says(4, words("sync"), `/note" has different versions on node and the host`)
			l.ssh("control", "echo last >/vagrant/last")
			l.says(0, words("destroy -f"), "note.from-node")
			equal(t, "what is left", l.read("note")+l.read("note.from-node")+l.read("late")+l.read("last"), "host\nnode\nlate\nlast\n")
		})
	})
}

const sharingLab = `
defaults:
  image: ${env:LEAN}
  memory: 256MiB
  start: warm
  sync: [{from: ., to: /lab, type: shared}]
machines: {one: {}, two: {}}
provision:
  - {name: draw, hosts: one, cache: true, shell: cat /proc/sys/kernel/random/uuid >/lab/ticket}
  - {name: show, hosts: two, shell: 'echo "ticket $(cat /lab/ticket)"'}
hooks:
  - {event: before_halt, hosts: one, in: guest, command: echo dump >/lab/dump}
`

func TestASharedFolderSuitsTheCacheSnapshotsCrashesAndInstances(t *testing.T) {
	needSoak(t)
	t.Parallel()
	first := newLab(t, rootless, sharingLab).withOwnCache()
	first.write("source", "1\n")
	l := first.checkOut("fresh")
	first.says(0, words("up"), "saved checkpoint")
	ticket := first.read("ticket")
	first.destroy()

	l.says(0, words("up"), "cache hit", "two: ticket "+ticket)
	equal(t, "the ticket in a fresh checkout", l.read("ticket"), ticket)

	l.part("snapshot", func(t *testing.T, l *lab) {
		l.run("snapshot", "save", "early")
		l.ssh("one", "cd /lab; echo 2 >source; echo new >new")
		l.run("sync")
		l.ssh("two", "echo unsynced >/lab/unsynced")
		l.run("snapshot", "restore", "early")
		equal(t, "in a guest", l.ssh("one", "cd /lab; cat source new unsynced"), "2\nnew\nunsynced")
		equal(t, "on the host", l.read("source")+l.read("new"), "2\nnew\n")
	})
	l.part("watch", func(t *testing.T, l *lab) {
		watch := l.start("sync", "--watch")
		l.ssh("one", "echo watched >/lab/watched")
		eventually(t, "the other guest has the file", func() bool { return l.ssh("two", "cat /lab/watched 2>/dev/null; true") == "watched" })
		_ = watch.Process.Signal(os.Interrupt)
		watch.exits(130)
	})
	l.part("instance", func(t *testing.T, l *lab) {
		output := l.says(0, words("test --no-cache -- cat ticket"))
		other := l.read("ticket")
		if other == ticket || !strings.Contains(output, "two: ticket "+other) {
			t.Errorf("the test's lab did not use a ticket of its own, %q:\n%s", other, output)
		}
		l.run("sync")
		equal(t, "the first lab's ticket", l.ssh("two", "cat /lab/ticket")+"\n", ticket)
	})
	l.part("power cut", func(t *testing.T, l *lab) {
		l.write("fresh", "just sent\n")
		l.run("sync")
		l.run("halt", "-f", "two")
		l.run("halt", "one")
		equal(t, "what a hook wrote", l.read("dump"), "dump\n")
		l.run("up")
		equal(t, "the file after a power cut", l.read("fresh")+l.ssh("two", "cat /lab/fresh /lab/dump"), "just sent\njust sent\ndump")
	})
}
