//go:build realincus

package incus

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"strings"
	"testing"
)

// echo sends back all that it gets, once the client has ended its side.
const echo = `import socket
server = socket.create_server(("", 7000))
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read())
`

func TestTheDailyCommandsNeedOnlyTheAPI(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+`
machines:
  web: {host: m2, ports: ["7000"], sync: [{from: src, to: /srv/src}]}
  db: {host: m3, sync: [{from: both, to: /both, type: shared}]}
provision:
  - shell: {inline: "echo step >>/steps"}
verify:
  - shell: {inline: "grep step /steps"}
`)
	l.write("src/echo.py", echo)
	l.write("site.yml", meet)
	l.write("both/note", "from the host")
	contains(t, l.ok("doctor"), "3 members", "btrfs")
	l.ok("up")
	contains(t, l.ok("status"), "HOST", "m2")
	contains(t, l.ok("global-status"), "web")
	contains(t, l.ok("exec", "--", "hostname"), "web", "db")
	contains(t, l.ok("logs", "db"), "Welcome to Debian")

	equal(t, "a shared folder", l.in("db", "cat /both/note"), "from the host")

	big := strings.Repeat(rand.Text(), 200_000)
	l.write("src/big", big)
	l.ok("sync")
	l.ok("cp", "web:/srv/src/big", "back")
	l.ok("cp", "back", "db:/tmp/big")
	equal(t, "the file came back whole", l.in("db", "cat /tmp/big") == big, true)

	l.in("web", "sudo systemd-run python3 /srv/src/echo.py && until ss -ltn | grep -q :7000; do sleep 0.1; done")
	conn, err := net.Dial("tcp", l.print("port", "web", "7000"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, big)
	_ = conn.(*net.TCPConn).CloseWrite()
	answer, err := io.ReadAll(conn)
	equal(t, "the port carried it there and back", err == nil && string(answer) == big, true)

	l.ok("provision")
	l.ok("play", "site.yml")
	equal(t, "the hosts of the play", l.read("runs"), "2\n")

	tools, _ := os.UserCacheDir()
	l.write("ansible.cfg", "[defaults]\ncollections_path = "+tools+"/mctl-tools/collections\n"+
		"[ssh_connection]\nssh_args = -o ProxyCommand=false -o ControlMaster=auto -o ControlPersist=60\ncontrol_path = %(directory)s/%%r\n")
	l.write("copy.yml", "[{hosts: all, gather_facts: false, tasks: [ansible.posix.synchronize: {src: src/echo.py, dest: '/tmp/for-{{ inventory_hostname }}'}]}]")
	l.ok("play", "copy.yml")
	equal(t, "what synchronize brought", l.in("db", "ls /tmp/for-*"), "/tmp/for-db")
	l.ok("collect", "evidence")
	contains(t, sh(t, "find", l.dir+"/evidence", "-type", "f", "-size", "+0"), "/web/", "/db/")

	l.ok("snapshot", "save", "two steps")
	l.in("db", "sudo rm /steps")
	l.ok("snapshot", "restore", "two steps")
	equal(t, "the steps after a restore", l.in("db", "cat /steps"), "step\nstep")
	contains(t, l.ok("snapshot", "list"), "two steps")
	l.ok("snapshot", "delete", "two steps")

	for _, refused := range [][]string{{"suspend"}, {"console", "db"}, {"package", "db", "--output", "db.qcow2"}, {"fault", "partition", "web", "db"}} {
		contains(t, l.fails(2, refused...), "this backend has no")
	}
	if output := l.ok("halt"); strings.Contains(output, "powered off") {
		t.Errorf("a guest missed the shutdown:\n%s", output)
	}
	equal(t, "its state", l.status()["web"].State, "stopped")
	l.ok("up")
	l.ok("test") // in an instance of its own
	equal(t, "its state after the test", l.status()["web"].State, "running")

	incus(t, "delete", "--force", l.status()["db"].EngineName)
	contains(t, l.ok("up"), "the disk of db was removed")
}

func TestPruneRemovesAnAbandonedLabAndNothingElse(t *testing.T) {
	soakOnly(t)
	kept, abandoned := newLab(t, containers+"machines: {web: {}}"), newLab(t, containers+"machines: {web: {}}")
	kept.ok("up")
	defer kept.ok("destroy", "-f")
	before := len(objects(t))
	abandoned.ok("up")
	incus(t, "copy", abandoned.status()["web"].EngineName, "users-copy", "--stateless", "-d", "eth0,type=none")
	t.Cleanup(func() { incus(t, "delete", "users-copy") })
	if err := os.RemoveAll(abandoned.dir); err != nil {
		t.Fatal(err)
	}
	kept.ok("prune", "-f")
	equal(t, "objects in Incus", len(objects(t)), before)
	equal(t, "the other lab", kept.in("web", "hostname"), "web")
	abandoned.write("machinefile.yaml", containers+"machines: {web: {}}")
}

func TestTheCacheRestoresDisks(t *testing.T) {
	soakOnly(t)
	incus(t, "image", "import", "--quiet", checkout+"/build/images/cloud-container.tar", "--alias", "cloud")
	t.Cleanup(func() { incus(t, "image", "delete", "cloud") })
	l := newLab(t, containers+`
  networks: [inner]
networks: {inner: {}}
machines:
  web: {count: 2}
  cloud: {image: "incus:cloud", cloud_init: {runcmd: ["echo once >>/runs"]}}
provision:
  - {shell: {inline: "cat /proc/sys/kernel/random/uuid >/built"}, cache: true}
`)
	contains(t, l.ok("up"), "saved checkpoint")
	built, key := l.in("web2", "cat /built"), l.in("web2", "cat .ssh/authorized_keys")
	l.ok("destroy", "-f")
	contains(t, l.ok("up"), "cache hit")
	equal(t, "what the step made", l.in("web2", "cat /built"), built)
	equal(t, "it has the same client key", l.in("web2", "cat .ssh/authorized_keys") == key, false)
	equal(t, "the guest with cloud-init", l.in("cloud", "sudo ping -c 1 web1 >/dev/null && hostname && cat /runs"), "cloud\nonce")
	l.ok("destroy", "-f")
	contains(t, l.ok("cache", "list"), "incus://rig")
	l.ok("cache", "prune", "--all")
}

func TestAGuestThatRebootsIsWaitedForAndOneThatPowersOffIsNot(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+`
machines: {web: {count: 3}}
provision:
  - shell: {inline: "true", reboot: true}
  - ansible: {playbook: site.yml}
  - {name: "off", shell: {inline: "poweroff; sleep 300"}, run: never}
`)
	l.write("site.yml", "[{hosts: all, gather_facts: false, become: true, tasks: [{reboot: , loop: [1, 2, 3]}]}]")
	l.ok("up")
	contains(t, l.fails(4, "provision", "--provision-with", "off", "web1"), "web1 was lost: Incus says that it is stopped")
}
