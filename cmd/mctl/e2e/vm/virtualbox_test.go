//go:build realvm

package vm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// twoDiskOVF takes the number that OVF has for the kind of the disks' controller.
const twoDiskOVF = `<?xml version="1.0"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1" xmlns:rasd="urn:rasd">
  <References><File ovf:id="f1" ovf:href="root.vmdk"/><File ovf:id="f2" ovf:href="data.vmdk"/></References>
  <DiskSection><Disk ovf:diskId="d1" ovf:fileRef="f1"/><Disk ovf:diskId="d2" ovf:fileRef="f2"/></DiskSection>
  <VirtualSystem><VirtualHardwareSection>
    <Item><rasd:InstanceID>3</rasd:InstanceID><rasd:ResourceType>%d</rasd:ResourceType></Item>
    <Item><rasd:AddressOnParent>0</rasd:AddressOnParent><rasd:HostResource>/disk/d1</rasd:HostResource><rasd:Parent>3</rasd:Parent></Item>
    <Item><rasd:AddressOnParent>1</rasd:AddressOnParent><rasd:HostResource>/disk/d2</rasd:HostResource><rasd:Parent>3</rasd:Parent></Item>
  </VirtualHardwareSection></VirtualSystem>
</Envelope>
`

const ovfIDE, ovfSATA = 5, 20

// writeVirtualBoxBox makes an unpacked box of a test image, with a second disk that begins with a line of text.
func writeVirtualBoxBox(t *testing.T, dir, from string, controller int) {
	sh(t, "mkdir", "-p", dir)
	writeFile(t, dir+"/box.ovf", fmt.Sprintf(twoDiskOVF, controller))
	writeFile(t, dir+"/metadata.json", `{"provider": "virtualbox"}`)
	sh(t, "sh", "-ec", `cd "$1"; tar -xf "$2" box.img vagrant_private_key; echo from the box >data; truncate -s 8M data
		qemu-img convert -O vmdk box.img root.vmdk; qemu-img convert -f raw -O vmdk -o subformat=streamOptimized data data.vmdk
		rm box.img data; chmod -R a+rX .`, "sh", dir, image(from))
}

func importedLab(t *testing.T, b backend, vagrantfile string) (l *lab, outside string) {
	l = newLab(t, b, "")
	if err := os.Remove(l.path("machinefile.yaml")); err != nil {
		t.Fatal(err)
	}
	l.write("Vagrantfile", vagrantfile)
	return l, filepath.Dir(l.dir)
}

func TestAVirtualBoxBoxWithoutVirtioIsImportedAndBoots(t *testing.T) {
	eachBackend(t, nil, []backend{system, unprivileged}, func(t *testing.T, b backend) {
		// This kernel names its disks in the order in which they answer, so they are taken by their ports.
		const disks = "$(realpath /dev/disk/by-path/*-ata-?.?)"
		const second = "$(echo " + disks + " | cut -d' ' -f2)"
		subnet := freeSubnet()
		l, outside := importedLab(t, b, `Vagrant.configure("2") do |config|
  config.vm.box = "bento/debian-12"
  config.vm.provider(:virtualbox) { |vb| vb.memory = 384 }
  config.vm.disk :disk, name: "more", size: "64MB"
  config.vm.network "private_network", ip: "`+subnet+`.20"
  config.vm.provision "shell", inline: "head -1 `+second+` >/vagrant/seen"
end`)
		controller, driver := ovfSATA, "ahci"
		if b == unprivileged {
			controller, driver = ovfIDE, "ata_piix"
		}
		writeVirtualBoxBox(t, outside+"/vagrant/boxes/bento-VAGRANTSLASH-debian-12/1.0/amd64/virtualbox", "novirtio.box", controller)
		l.env = append(l.env, "VAGRANT_HOME="+outside+"/vagrant", "MCTL_HOME="+outside+"/home")
		l.run("import")
		t.Log(l.says(0, words("up --warm"), "converting", "may lack the virtio drivers"))
		equal(t, "what a step read of the second disk", l.read("seen"), "from the box\n")
		contains(t, l.ssh("default", "find /lib/modules -name '*virtio*' | wc -l; for disk in "+disks+"; do lsblk -dnro SIZE $disk; done; ip -4 -br address; ls /sys/block/sda/device/../../../../driver/module/drivers"),
			"0\n3G\n8M\n64M\n", "enp0s3", subnet+".20/24", driver)
		lacks(t, l.run("status"), "disks.")

		l.run("snapshot", "save", "clean")
		l.ssh("default", "echo changed | sudo dd of="+second+" conv=fsync")
		l.run("snapshot", "restore", "clean")
		lacks(t, l.run("reload"), "converting")
		equal(t, "the second disk", l.ssh("default", "sudo head -1 "+second), "from the box")
		l.says(1, words("image remove "+outside+"/vagrant/boxes/bento-VAGRANTSLASH-debian-12/1.0/amd64/virtualbox"), "in use")
		l.destroy()
		l.run("image", "remove", outside+"/vagrant/boxes/bento-VAGRANTSLASH-debian-12/1.0/amd64/virtualbox")
	})
}

func TestABoxFileWithTwoDisksIsImportedAndRestoredFromTheCache(t *testing.T) {
	needSoak(t)
	t.Parallel()
	for _, provider := range []string{"virtualbox", "libvirt"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			l, outside := importedLab(t, rootless, `Vagrant.configure("2") do |config|
  config.vm.box = "mine"
  config.vm.box_url = "two.box"
  config.vm.provider(:virtualbox) { |vb| vb.memory = 256 }
  config.vm.provision "shell", inline: "printf FROM | dd of=/dev/vdb conv=fsync"
end`)
			l.withOwnCache()
			writeVirtualBoxBox(t, outside+"/box", "lean.box", ovfSATA) // whose kernel knows only virtio
			if provider == "libvirt" {
				writeFile(t, outside+"/box/metadata.json", `{"provider": "libvirt", "disks": [{"path": "root.img"}, {"path": "data.img"}]}`)
				sh(t, "sh", "-ec", `cd "$1"; for disk in root data; do qemu-img convert -O qcow2 $disk.vmdk $disk.img; done; rm *.vmdk *.ovf`, "sh", outside+"/box")
			}
			sh(t, "tar", "-C", outside+"/box", "-cf", l.path("two.box"), ".")
			l.run("import")
			l.says(0, words("up --cache"), "saved checkpoint")
			lacks(t, l.ssh("default", "ls /vagrant"), "two.box")
			l.destroy()
			l.says(0, words("up --cache"), "cache hit")
			equal(t, "the second disk", l.ssh("default", "sudo head -1 /dev/vdb"), "FROM the box")
		})
	}
}

func TestAWellKnownBoxThatIsNotHereBootsAsTheCatalogsImage(t *testing.T) {
	needSoak(t)
	t.Parallel()
	l, outside := importedLab(t, rootless, `Vagrant.configure("2") do |config|
  config.vm.box = "ubuntu/jammy64"
  config.vm.boot_timeout = 1200
  config.vm.provision "shell", inline: "id -un >/vagrant/user", privileged: false
end`)
	const name = "ubuntu-22.04-server-cloudimg-amd64.img"
	folder := outside + "/mirror/cloud-images.ubuntu.com/releases/jammy/release"
	sh(t, "sh", "-ec", `mkdir -p "$1"; cd "$1"; ln -s "$2" "$3"; sha256sum "$3" >SHA256SUMS`, "sh", folder, image("cloud.qcow2"), name)
	mirror := httptest.NewServer(http.FileServer(http.Dir(outside + "/mirror")))
	defer mirror.Close()
	l.env = append(l.env, "MCTL_IMAGE_MIRROR="+mirror.URL, "MCTL_HOME="+outside+"/home")
	l.says(0, words("import"), "ubuntu/jammy64 is not on this host", "ubuntu/22.04")
	l.run("up")
	equal(t, "the user of a step", l.read("user"), "vagrant\n")
}
