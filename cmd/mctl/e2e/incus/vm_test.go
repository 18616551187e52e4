//go:build realincus

package incus

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"
)

// These tests run in hack/incus/vm-rig, where a guest is emulated twice over.

func inVMRig() bool { return os.Getenv("MCTL_RIG_VM_HOST") != "" }

func needVMs(t *testing.T) {
	if !inVMRig() {
		t.Skip("it is part of make test-incus-vm")
	}
}

const vms = `
incus: {remote: rig, interface: eth0}
defaults:
  memory: 512MiB
  boot_timeout: 20m
  halt_timeout: 5m
`

// stages runs the parts of a scenario in turn, as far as they pass.
func (l *lab) stages(parts ...stage) {
	whole := l.t
	for _, part := range parts {
		if !whole.Run(part.name, func(t *testing.T) {
			l.t = t
			defer func() { l.t = whole }()
			part.run(t)
		}) {
			whole.FailNow()
		}
	}
}

type stage struct {
	name string
	run  func(*testing.T)
}

func TestAVMFromACloudImage(t *testing.T) {
	needVMs(t)
	l := newLab(t, vms+`
networks: {inner: {}}
machines:
  vm: {image: `+checkout+`/build/images/cloud.qcow2, disk: 3GiB, networks: [inner]}
provision:
  - {ansible: {playbook: site.yml}, cache: true}
  - {name: reboot, shell: {inline: "true", reboot: true}, run: never}
  - {name: panic, shell: {inline: "echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger"}, run: never}
`)
	l.write("site.yml", `[{hosts: all, gather_facts: false, become: true, tasks: [raw: cat /proc/sys/kernel/random/uuid >/built]}]`)
	t.Cleanup(func() {
		l.ok("destroy", "-f")
		l.ok("cache", "prune", "--all")
	})
	var built, key string
	l.stages(
		stage{"is uploaded, boots and is provisioned", func(t *testing.T) {
			contains(t, l.ok("up"), "saved checkpoint")
			equal(t, "the guest", l.in("vm", "hostname; systemd-detect-virt; test -d /sys/firmware/efi || echo BIOS"), "vm\nkvm\nBIOS")
			contains(t, l.in("vm", "ip -4 address"), l.status()["vm"].Networks["inner"]+"/24")
			equal(t, "its NICs fit the tunnels", l.in("vm", "cat /sys/class/net/e*/mtu"), "1400\n1400")
			equal(t, "the NICs that keep that without DHCP", l.in("vm", "grep -c 1400 /etc/udev/rules.d/60-mctl-mtu.rules"), "2")
			contains(t, l.ok("logs", "vm"), "Welcome to Debian")
			built, key = l.in("vm", "cat /built"), l.in("vm", "cat .ssh/authorized_keys")
		}},
		stage{"comes back from the cache with new keys", func(t *testing.T) {
			l.ok("destroy", "-f")
			contains(t, l.ok("up"), "cache hit")
			equal(t, "what the step made", l.in("vm", "cat /built"), built)
			equal(t, "it has the same client key", l.in("vm", "cat .ssh/authorized_keys") == key, false)
			equal(t, "the images in Incus", len(strings.Fields(incus(t, "image", "list", "--format", "csv", "--columns", "f"))), 1)
		}},
		stage{"is waited for while it reboots", func(t *testing.T) {
			l.ok("provision", "--provision-with", "reboot")
			equal(t, "its NICs fit the tunnels", l.in("vm", "cat /sys/class/net/e*/mtu"), "1400\n1400")
		}},
		stage{"is given up when its kernel panics", func(t *testing.T) {
			l.ok("snapshot", "save", "sound")
			l.in("vm", "sudo rm /built; sync")
			started := time.Now()
			contains(t, l.fails(4, "provision", "--provision-with", "panic"), "vm was lost", "frozen")
			t.Logf("the command ended after %s", time.Since(started).Round(time.Second))
		}},
		stage{"goes back to a snapshot", func(t *testing.T) {
			l.ok("snapshot", "restore", "sound")
			equal(t, "what the step made", l.in("vm", "cat /built"), built)
		}},
		stage{"shuts down", func(t *testing.T) {
			equal(t, "it had to be powered off", strings.Contains(l.ok("halt"), "powered off"), false)
		}},
		stage{"leaves nothing", func(t *testing.T) {
			l.ok("destroy", "-f")
			l.ok("cache", "prune", "--all")
			l.ok("image", "prune", "--all")
			equal(t, "the images in Incus", incus(t, "image", "list", "--format", "csv"), "")
		}},
	)
}

// serveAsDebian13 returns the URL of a mirror from which the catalog gets that file.
func serveAsDebian13(t *testing.T, file string) string {
	sum := strings.Fields(sh(t, "sha512sum", file))[0]
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) == "SHA512SUMS" {
			_, _ = io.WriteString(w, sum+"  debian-13-genericcloud-amd64.qcow2\n")
			return
		}
		http.ServeFile(w, r, file)
	}))
	t.Cleanup(mirror.Close)
	return mirror.URL
}

// likeIncusImages leaves a guest with the agent, DHCP on its first NIC, and no cloud-init.
const likeIncusImages = `touch /etc/cloud/cloud-init.disabled
rm -f /etc/netplan/* /etc/mctl-*
printf "[Match]\nName=enp5s0\n[Network]\nDHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\n" >/etc/systemd/network/enp5s0.network
systemctl --quiet enable systemd-networkd`

// Both have a BIOS, because QEMU aborts when OVMF runs under the KVM of an emulated CPU.
func TestAVMFromOtherImages(t *testing.T) {
	needVMs(t)
	l := newLab(t, vms+`
networks: {inner: {}}
machines:
  vm: {image: debian/13, disk: 4GiB}
  native: {image: "incus:own", firmware: bios, networks: [inner], ssh: {user: other}, autostart: false}
`)
	l.env = append(l.env, "MCTL_IMAGE_MIRROR="+serveAsDebian13(t, checkout+"/build/images/genericcloud.qcow2"))
	l.stages(
		stage{"boots from the catalog", func(t *testing.T) {
			contains(t, l.ok("up"), "uploading debian/13")
			equal(t, "the guest", l.in("vm", "hostname; cut -d. -f1 /etc/debian_version"), "vm\n13")
		}},
		stage{"boots from an image that Incus has", func(t *testing.T) {
			l.in("vm", "sudo sh -ec '"+likeIncusImages+"'")
			l.ok("halt")
			incus(t, "publish", "--quiet", l.status()["vm"].EngineName, "--alias", "own", "--compression", "none")
			defer incus(t, "image", "delete", "own")
			l.ok("up", "native")
			equal(t, "the guest", l.in("native", "hostname; id -un; cat /sys/class/net/e*/mtu"), "native\nother\n1400\n1400")
			contains(t, l.in("native", "ip -4 address"), l.status()["native"].Networks["inner"]+"/24")
		}},
	)
}

func TestAVMTakesOnlyImagesThatCanGetTheAgent(t *testing.T) {
	needVMs(t)
	l := newLab(t, vms+"machines: {box: {image: "+checkout+"/build/images/lean.box}, raw: {image: ./disk.img}}")
	l.write("disk.img", strings.Repeat("\x00", 510)+"\x55\xaa"+strings.Repeat("\x00", 1<<20-512))
	contains(t, l.fails(2, "up", "box"), "it is a Vagrant box")
	contains(t, l.fails(2, "up", "raw"), "it is a raw disk")
}
