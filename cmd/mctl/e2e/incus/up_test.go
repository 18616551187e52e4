//go:build realincus

package incus

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// meet has each guest reach the last one by name, with a packet that has to be split for the tunnel.
const meet = `
- hosts: all
  gather_facts: false
  tasks:
    - {command: "ping -c 1 -s 2000 {{ groups.all | last }}", become: true}
    - {shell: "echo {{ ansible_play_hosts | length }} >>{{ playbook_dir }}/runs", run_once: true, delegate_to: localhost}
`

func TestSevenContainersSpreadOverTheMembersAndGetOneAnsibleRun(t *testing.T) {
	l := newLab(t, containers+`
machines:
  machine: {count: 7}
provision:
  - ansible: {playbook: site.yml}
`)
	l.write("site.yml", meet)
	l.ok("up")
	equal(t, "the hosts of each Ansible run", l.read("runs"), "7\n")
	equal(t, "the machines on each member", l.spread(), "[2 2 3]")
	equal(t, "who is logged in", l.in("machine3", `echo "$(id -un) on $(hostname)"`), "mctl on machine3")
	contains(t, l.fails(2, "export", "exported"), "saved labs cannot leave or enter Incus")

	instance := l.status()["machine3"].EngineName
	incus(t, "exec", instance, "--", "sh", "-c", "rm /etc/ssh/ssh_host_* && ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key && systemctl restart ssh")
	contains(t, l.fails(3, "up", "machine3"), "another host key than the pinned one")
}

func TestImagesComeFromTheServerOrARemoteAndNeedSSHD(t *testing.T) {
	soakOnly(t)
	incus(t, "image", "import", "--quiet", checkout+"/build/images/cloud-container.tar", "--alias", "debian/cloud")
	t.Cleanup(func() { incus(t, "image", "delete", "debian/cloud") })
	// An image like the server's own cloud variants, which have no sshd until a package brings it.
	incus(t, "create", "--quiet", "debian/cloud", "bare")
	sshd := filepath.Join(t.TempDir(), "sshd")
	incus(t, "file", "pull", "bare/usr/sbin/sshd", sshd)
	incus(t, "file", "push", sshd, "bare/opt/sshd")
	incus(t, "file", "delete", "bare/usr/sbin/sshd")
	incus(t, "publish", "--quiet", "bare", "--alias", "bare", "--compression", "none")
	incus(t, "delete", "bare")
	t.Cleanup(func() { incus(t, "image", "delete", "bare") })

	l := newLab(t, containers+`
networks: {inner: {}}
machines:
  cloud: {image: "incus:debian/cloud", networks: [inner], ssh: {user: first.last}, cloud_init: {runcmd: ["echo once >>/runs"]}}
  installs: {image: "incus:bare", cloud_init: {runcmd: ["cp /opt/sshd /usr/sbin/"]}}
  bare: {image: "incus:bare", autostart: false}
  plain: {cloud_init: {runcmd: ["true"]}, autostart: false}
  broken: {image: "incus:debian/cloud", cloud_init: {runcmd: ["false"]}, autostart: false}
  missing: {image: "incus:nothing", autostart: false}
  unknown: {image: "incus:nowhere:debian", autostart: false}
`)
	l.ok("up")
	l.ok("reload")
	equal(t, "after a second boot", l.in("cloud", "hostname; sudo cat /runs"), "cloud\nonce")
	contains(t, l.in("cloud", "ip -4 address"), l.status()["cloud"].Networks["inner"]+"/24")
	contains(t, l.fails(3, "up", "bare"), "its image has no sshd", "openssh-server")
	contains(t, l.fails(3, "up", "plain"), "its image has no cloud-init")
	contains(t, l.fails(3, "up", "broken"), "cloud-init failed")
	contains(t, l.fails(2, "up", "missing"), `Incus has no image "nothing"`)
	contains(t, l.fails(2, "up", "unknown"), `no remote "nowhere"`)
}

func TestAnImageIsFetchedFromAnotherServer(t *testing.T) {
	soakOnly(t)
	// A daemon outside the cluster serves an image that the cluster lacks.
	sh(t, "member", "start", "m4")
	t.Cleanup(func() { sh(t, "member", "kill", "m4") })
	socket := strings.Replace(os.Getenv("INCUS_SOCKET"), "/m1/", "/m4/", 1)
	sh(t, "env", "INCUS_SOCKET="+socket, "sh", "-ec", `
		incus config set core.https_address=192.0.2.4:8443
		incus image import --quiet --public "$0" --alias far/image`, checkout+"/build/images/cloud-container.tar")
	incus(t, "remote", "add", "far", "192.0.2.4", "--public", "--accept-certificate")
	l := newLab(t, containers+`
machines:
  web: {image: "incus:far:far/image"}
`)
	l.ok("up")
	l.ok("up", "--recreate", "-f") // which finds it fetched
	contains(t, l.in("web", "cloud-init status"), "done")
	incus(t, "image", "delete", incus(t, "config", "get", l.status()["web"].EngineName, "volatile.base_image"))

	// The cluster's own remote is pinned to its certificate, and this server has another.
	incus(t, "remote", "set-url", "rig", "https://192.0.2.4:8443")
	defer incus(t, "remote", "set-url", "rig", "https://192.0.2.1:8443")
	contains(t, l.fails(1, "status"), "another certificate than the pinned one")
}

func TestAFetchedImageIsPrunedOnceNoMachineUsesIt(t *testing.T) {
	soakOnly(t)
	sh(t, "member", "start", "m5")
	t.Cleanup(func() { sh(t, "member", "kill", "m5") })
	sh(t, "env", "INCUS_SOCKET="+strings.Replace(os.Getenv("INCUS_SOCKET"), "/m1/", "/m5/", 1), "sh", "-ec", `
		incus config set core.https_address=192.0.2.5:8443
		incus image import --quiet --public "$0" --alias same
		cd "$1" && cp "$0" new.tar && touch new && tar -rf new.tar new
		incus image import --quiet --public new.tar --alias new`, checkout+"/build/images/container.tar", t.TempDir())
	incus(t, "remote", "add", "mirror", "192.0.2.5", "--public", "--accept-certificate")
	images := func() int { return len(strings.Fields(incus(t, "image", "list", "--format", "csv", "--columns", "f"))) }
	before := images()
	l := newLab(t, containers+`machines: {a: {image: "incus:mirror:new"}, b: {image: "incus:mirror:same"}}`)
	l.ok("up")
	l.ok("image", "prune")
	equal(t, "the images while the lab exists", images(), before+1)
	l.ok("destroy", "-f")
	l.ok("image", "prune")
	equal(t, "the images afterwards", images(), before)
	incus(t, "image", "info", "container") // which the server had already
}

func TestARemoteOfAllUsersIsFound(t *testing.T) {
	soakOnly(t)
	shared := t.TempDir()
	sh(t, "sh", "-ec", `cd "$0"; mkdir servercerts; cp "$INCUS_CONF/servercerts/rig.crt" servercerts/everyone.crt
		echo 'remotes: {everyone: {addr: "https://192.0.2.1:8443", auth_type: tls, protocol: incus}}' >config.yml
		INCUS_GLOBAL_CONF=$0 incus list everyone:`, shared)
	l := newLab(t, strings.Replace(containers, "remote: rig", "remote: everyone", 1)+"machines: {a: }")
	l.env = append(l.env, "INCUS_GLOBAL_CONF="+shared)
	l.ok("up")
	equal(t, "the guest", l.in("a", "hostname"), "a")
}

func TestALabRunsOnTheLocalSocketAndInAProject(t *testing.T) {
	soakOnly(t)
	incus(t, "project", "create", "team", "-c", "features.images=false")
	t.Cleanup(func() { incus(t, "project", "delete", "team") })
	l := newLab(t, strings.Replace(containers, "remote: rig", "project: team, pool: default, interface: eth0", 1)+`
machines:
  Web_1: {host: m2}
  a_very_long_name_for_a_machine_of_a_lab: {host: m3}
`)
	contains(t, l.fails(1, "up"), "there is no Incus socket at /nowhere")
	l.env = append(l.env, "INCUS_SOCKET="+os.Getenv("INCUS_SOCKET"))
	l.ok("up")
	contains(t, incus(t, "list", "--project", "team"), l.status()["Web_1"].EngineName)
	contains(t, l.print("status", "--json"), "incus:///?project=team")

	// The configuration for OpenSSH needs nothing of mctl's environment.
	l.write("config", l.print("ssh-config"))
	equal(t, "hostname", sh(t, "env", "-u", "INCUS_SOCKET", "ssh", "-F", l.dir+"/config", "Web_1", "hostname"), "Web-1")
}

func TestALabStaysInItsProjectWhenTheClientSwitches(t *testing.T) {
	soakOnly(t)
	incus(t, "project", "create", "other")
	t.Cleanup(func() { incus(t, "project", "delete", "other") })
	l := newLab(t, containers+"machines: {web: }")
	l.ok("up")
	incus(t, "project", "switch", "other")
	defer incus(t, "project", "switch", "default")
	equal(t, "hostname", l.in("web", "hostname"), "web")
}

func TestMachinesArePinnedOrRefusedBeforeAnythingIsMade(t *testing.T) {
	soakOnly(t)
	incus(t, "cluster", "group", "create", "fast")
	incus(t, "cluster", "group", "add", "m2", "fast")
	incus(t, "cluster", "set", "m1", "scheduler.instance=manual")
	t.Cleanup(func() { incus(t, "cluster", "unset", "m1", "scheduler.instance") })
	l := newLab(t, containers+`
machines:
  pinned: {host: m1}
  grouped: {host: "@fast", count: 2, memory: 2GiB}
  free: {}
`)
	l.ok("up")
	status := l.status()
	equal(t, "the members", status["pinned"].Host+status["grouped1"].Host+status["grouped2"].Host+status["free"].Host, "m1m2m2m3")

	before := len(objects(t))
	other := newLab(t, containers+"machines: {big: {count: 2, host: m2, memory: "+sh(t, "member", "run", "m2", "awk", `/MemAvailable/ { printf "%dMiB", $2 / 1024 * 0.7 }`, "/proc/meminfo")+"}}")
	contains(t, other.fails(1, "up"), "big2 does not fit", "--overcommit")
	other.write("machinefile.yaml", containers+`
networks: {routed: {mode: route}}
machines:
  vm: {kind: vm, image: debian/13}
  odd: {host: m9, arch: arm64, disks: [1GiB], ports: ["5353:53/udp"], networks: [routed]}
`)
	contains(t, other.fails(2, "up"), "vm: kind vm: this Incus runs no VMs", "m9 is none of", "@fast", "odd: disks", "odd: arch arm64", "only TCP", "mode route")
	equal(t, "objects in Incus", len(objects(t)), before)
}

func TestALabKeepsToWhatItsProjectAllows(t *testing.T) {
	soakOnly(t)
	incus(t, "cluster", "group", "create", "ours")
	incus(t, "cluster", "group", "add", "m3", "ours")
	incus(t, "project", "create", "limited", "-c", "features.images=false", "-c", "restricted=true", "-c", "restricted.cluster.groups=ours")
	incus(t, "project", "create", "apart", "-c", "features.networks=true")
	t.Cleanup(func() {
		incus(t, "project", "delete", "limited")
		incus(t, "project", "delete", "apart")
	})
	l := newLab(t, strings.Replace(containers, "remote: rig", "remote: rig, project: apart, pool: default", 1)+"machines: {web: {count: 3}}")
	contains(t, l.fails(2, "up"), "project apart: features.networks")
	l.edit("apart", "limited")
	l.ok("up")
	equal(t, "the members", l.status()["web1"].Host+" "+l.spread(), "m3 [0 0 3]")
}

func TestAPlacementScriptletDecides(t *testing.T) {
	soakOnly(t)
	incus(t, "config", "set", "instances.placement.scriptlet=def instance_placement(request, candidate_members):\n  set_target('m3')\n")
	t.Cleanup(func() { incus(t, "config", "unset", "instances.placement.scriptlet") })
	l := newLab(t, containers+"machines: {web: {count: 2}}")
	l.ok("up")
	equal(t, "the members", l.status()["web1"].Host+l.status()["web2"].Host, "m3m3")
}
