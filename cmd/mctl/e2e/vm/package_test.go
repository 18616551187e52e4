//go:build realvm

package vm

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

// identityProbe prints what must differ between machines.
const identityProbe = "hostname; sudo cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; cat ~/.ssh/authorized_keys"

// checkAnonymous searches every block of a packaged disk, the free ones too, for
// what belonged to a machine.
func (l *lab) checkAnonymous(disk, machine string, more ...string) {
	l.t.Helper()
	own := ".mctl/machines/" + machine + "/"
	client := strings.Fields(sh(l.t, "ssh-keygen", "-y", "-f", l.path(own+"id_ed25519")))[1]
	hostPrivate := strings.Split(l.read(own+"host_ed25519"), "\n")[4]
	data, err := os.ReadFile(disk)
	if err != nil {
		l.t.Fatal(err)
	}
	for _, trace := range append(more, client, hostPrivate, "# begin mctl") {
		if bytes.Contains(data, []byte(trace)) {
			l.t.Errorf("the package holds %q", trace)
		}
	}
	equal(l.t, "the package holds the machine's data", bytes.Contains(data, []byte("provisioned once")), true)
}

const provisionedOnce = `
provision: {hosts: web, shell: {inline: "echo provisioned once >>/etc/mark"}}
`

func TestAPackagedBoxBootsWithoutTheIdentityThatItsMachineKeeps(t *testing.T) {
	eachBackend(t, nil, anyOf(system, unprivileged, remote), func(t *testing.T, b backend) {
		if b != system {
			testPackagedBox(t, b)
			return
		}
		onOwnHost(t, func() { testPackagedBox(t, b).bootWithVagrant("web.box") })
	})
}

func testPackagedBox(t *testing.T, b backend) *lab {
	subnet := freeSubnet()
	l := newLab(t, b, lean+fmt.Sprintf("networks: {back: {cidr: %s.0/24}}\nmachines:\n  web: {networks: [{name: back, ip: %[1]s.77}]}", subnet)+provisionedOnce)
	l.says(1, words("package web"), "web is not created")
	l.run("up")
	before := l.ssh("web", identityProbe)
	l.says(2, words("package web -o web.qcow2"), "package it as web.box")
	l.says(2, words("package web -o none/web.box"), "cannot write")
	victim := l.start("package", "web")
	victim.awaitOutput("waiting for SSH")
	_ = victim.Process.Kill()
	victim.exits(-1)
	l.says(0, words("up"), "mctl destroy web~package")
	l.says(0, words("destroy -f web~package"), "1 machine destroyed")
	lacks(t, l.says(0, words("package web"), "packaged as"), "fstrim")
	l.says(2, words("package web"), "pass -f")
	lacks(t, l.virsh(t, "list", "--all")+l.virsh(t, "vol-list", "default"), l.domain("web")+"~")
	equal(t, "the machine", l.ssh("web", identityProbe+"; cat /etc/mark"), before+"\nprovisioned once")
	sh(t, "tar", "-C", l.dir, "-xf", l.path("web.box"), "box.img")
	l.checkAnonymous(l.path("box.img"), "web", subnet+".77", strings.Fields(before)[1])

	l.edit("machines:", "machines:\n  clone: {image: web.box}")
	l.run("up", "clone")
	equal(t, "the clone", l.ssh("clone", "cat /etc/mark; hostname"), "provisioned once\nclone")
	equal(t, "the clone has a stamp for further NICs", strings.Contains(l.ssh("clone", "ls /etc/mctl-*"), "mctl-nics"), false)
	return l
}

func TestACloudMachineIsPackagedAsADiskAndAsABox(t *testing.T) {
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() { testPackagedCloudMachine(t).bootWithVagrant("web.box") })
}

func testPackagedCloudMachine(t *testing.T) *lab {
	l := newLab(t, system, `
defaults: {memory: 384MiB, boot_timeout: 20m}
networks: {back: }
machines:
  web: {image: "${env:CLOUD}", interface: wan0, networks: back}`+provisionedOnce)
	l.run("up")
	mac := l.ssh("web", "cat /sys/class/net/wan0/address")
	l.run("halt")
	root := l.virsh(t, "vol-path", "--pool", "default", l.domain("web")+"+root.qcow2")
	untouched := sh(t, "sha256sum", root)
	l.run("package", "web")
	l.checkAnonymous(l.path("web.qcow2"), "web", `macaddress: `+mac)
	l.run("package", "web", "-o", "web.box")
	equal(t, "the machine's state", l.status()["web"].State, "stopped")
	equal(t, "the machine's disk", sh(t, "sha256sum", root), untouched)
	l.edit("machines:", "machines:\n  disk: {image: web.qcow2, networks: back}\n  box: {image: web.box, networks: back}")
	l.run("up", "disk", "box")
	equal(t, "the disk's clone", l.ssh("disk", "cat /etc/mark; hostname; id -un"), "provisioned once\ndisk\nmctl")
	equal(t, "the box's clone", l.ssh("box", "cat /etc/mark; hostname; id -un"), "provisioned once\nbox\nvagrant")
	lacks(t, l.ssh("box", "ls /sys/class/net"), "wan0")
	equal(t, "the owner of .ssh", l.ssh("box", "stat -c '%a %U:%G' .ssh"), "700 vagrant:vagrant")
	return l
}

// bootWithVagrant has Vagrant run a packaged box, and mctl find it in Vagrant's home. It needs a host of its
// own: vagrant-libvirt lists all networks, and fails if another test removes one before it has read them.
func (l *lab) bootWithVagrant(box string) {
	l.t.Helper()
	l.env = append(l.env, "VAGRANT_HOME="+l.path("vagrant.d"), "VAGRANT_CHECKPOINT_DISABLE=1", "VAGRANT_DEFAULT_PROVIDER=libvirt")
	name := "packaged" + fmt.Sprint(freePort())
	l.write("Vagrantfile", fmt.Sprintf(`Vagrant.configure("2") do |config|
  config.vm.box = %q
  config.vm.box_check_update = false
  config.vm.provider :libvirt do |v|
    v.driver = "qemu"
    v.cpu_mode = "custom"
    v.cpu_model = "qemu64"
    v.memory = 384
    v.default_prefix = %[1]q
    v.management_network_name = %[1]q
    v.management_network_address = "%s.0/24"
  end
end
`, name, freeSubnet()))
	vagrant := func(args ...string) string {
		return l.startProgram(l.program("vagrant", args...)).exits(0).stdout.String()
	}
	vagrant("box", "add", name, box)
	defer vagrant("destroy", "-f")
	vagrant("up")
	contains(l.t, vagrant("ssh", "-c", "cat /etc/mark; sudo -n id -un; ls /etc/ssh/*.pub"), "provisioned once", "root", "ssh_host_ed25519_key.pub")
	l.says(0, []string{"image", "add", name}, "added "+name)
}
