//go:build realvm

package vm

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// newProject returns a folder with a Vagrantfile in place of a machinefile.
func newProject(t *testing.T, b backend, vagrantfile string) *lab {
	t.Helper()
	l := newLab(t, b, "")
	if err := os.Remove(l.path("machinefile.yaml")); err != nil {
		t.Fatal(err)
	}
	l.write("Vagrantfile", vagrantfile)
	return l
}

const sevenInVagrant = `
WORKERS = 6

Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("LEAN")
  config.vm.provider(:virtualbox) { |vb| vb.customize ["modifyvm", :id, "--memory", 256] }

  config.vm.define "head", primary: true do |head|
    head.vm.hostname = "head.shop.test"
    head.vm.network "private_network", ip: "10.77.5.10"
    head.vm.provider(:libvirt) { |lv| lv.storage :file, size: "64M", serial: "data" }
    head.vm.provision "shell", inline: 'echo "$2 $(id -un)" >/var/tmp/shell', args: "one 'and two'"
    head.vm.provision "file", source: "site.yml", destination: "~/copy.yml"
    head.trigger.after :destroy, run: { inline: "touch gone" }
  end

  (1..WORKERS).each do |i|
    config.vm.define "worker#{i}" do |worker|
      worker.vm.network "private_network", ip: "10.77.5.#{20 + i}"
      worker.vm.synced_folder ".", "/vagrant", disabled: true
    end
  end

  ["head", *(1..WORKERS).map { |i| "worker#{i}" }].each do |name|
    config.vm.define name do |machine|
      machine.vm.provision "ansible" do |ansible|
        ansible.playbook = "site.yml"
        ansible.groups = { "odd" => ["worker[1:5:2]"], "all_odd:children" => ["odd"], "all_odd:vars" => { "kind" => "odd" } }
        ansible.extra_vars = { release: "1.10", badge: "badge-#{name}" }
      end
    end
  end
end
`

// It keeps both cores busy, so it does not run beside other tests.
func TestASevenMachineVagrantfileIsImportedAndComesUp(t *testing.T) {
	needSoak(t)
	l := newProject(t, system, sevenInVagrant)
	l.write("site.yml", `
- hosts: all
  gather_facts: false
  tasks:
    - raw: echo seen {{ badge }} {{ release }} {{ kind | default('-') }} $(id -un) $(hostname)
      register: seen
    - debug: {msg: "{{ seen.stdout | trim }}"}
`)
	l.countPlaybooks()
	l.says(2, words("up"), "mctl import")
	l.run("import")
	contains(t, l.read("machinefile.yaml"), "count: 6", "image: \"${env:LEAN}\"")

	output := l.says(0, words("up"), "seen badge-head 1.10 - vagrant head")
	equal(t, "runs of ansible-playbook", l.read("plays"), "started\n")
	status := l.status()
	equal(t, "machines", len(status), 7)
	for i := 1; i <= 6; i++ {
		name := fmt.Sprint("worker", i)
		equal(t, "address of "+name, status[name].Networks["private"], fmt.Sprint("10.77.5.", 20+i))
		contains(t, output, fmt.Sprintf("seen badge-%s 1.10 %s vagrant %[1]s", name, []string{"-", "odd"}[i%2]))
	}
	// Without a name, ssh goes to the primary machine.
	facts := l.run("ssh", "-c", "cat /var/tmp/shell /sys/block/vdb/serial && cmp copy.yml /vagrant/site.yml && ping -c1 10.77.5.26 >/dev/null && echo && stat -c %U copy.yml")
	equal(t, "in head", strings.Join(words(facts), " "), "and two root data vagrant")
	l.destroy()
	l.read("gone")
}

const routerInVagrant = `
Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("LEAN")
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.provider(:libvirt) { |lv| lv.memory = 256 }

  config.vm.define "router" do |m|
    m.vm.network "private_network", ip: "10.78.0.1", virtualbox__intnet: "inside"
    m.vm.network "private_network", ip: "10.78.0.2", virtualbox__intnet: "inside"
    m.vm.provision "shell", inline: "ip link show enp0s9 && until ping -c1 -W1 10.78.0.77; do sleep 1; done"
    m.vm.provision "shell", inline: "cat /proc/sys/kernel/random/boot_id >/var/tmp/first-boot; sync; reboot"
  end
  config.vm.define "desk" do |m|
    m.vm.network "private_network", ip: "10.78.0.20", virtualbox__intnet: "inside"
    m.vm.provision "shell", inline: 'ip address add 10.78.0.77/24 dev eth1 && echo "$PASSWORD" >/var/tmp/password',
      env: { "PASSWORD" => File.read("password").strip }
    m.vm.provision "ansible", playbook: "site.yml", inventory_path: "stage/hosts", limit: "gateways"
  end
end
`

// The router's first step ends only if the desk's runs beside it.
func TestAnImportedProjectHasItsNICsItsOrderAndItsInventory(t *testing.T) {
	eachBackend(t, []backend{system}, []backend{unprivileged}, func(t *testing.T, b backend) {
		l := newProject(t, b, routerInVagrant)
		l.write("password", "kept-out-of-the-file")
		l.write("stage/hosts", "[gateways]\n10.78.0.2\n[desks]\ndesk.example.test ansible_host=10.78.0.20\n")
		l.write("stage/group_vars/gateways.yml", "role: gateway")
		l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{raw: "echo {{ inventory_hostname }} {{ role }} {{ groups.desks[0] }} >>/var/tmp/play"}]}]`)
		lacks(t, l.says(0, words("import"), "PASSWORD looks like a secret"), "mctl up")
		l.says(2, words("up"), "PASSWORD is not set")

		l.env = []string{"PASSWORD=exported"}
		l.run("up")
		l.env = nil
		equal(t, "what the steps left on the desk", l.ssh("desk", "cat /var/tmp/password; test ! -e /var/tmp/play"), "exported")
		equal(t, "the play on the rebooted router", l.ssh("router", "! cmp -s /var/tmp/first-boot /proc/sys/kernel/random/boot_id && cat /var/tmp/play"),
			"10.78.0.2 gateway desk.example.test")
		contains(t, l.namedAddresses("router"), "enp0s8=10.78.0.1/24 enp0s9=10.78.0.2/24")
	})
}

func TestAProjectForVirtualBoxKeepsItsOrderItsSizesAndItsDisksNames(t *testing.T) {
	needSoak(t)
	needDebian13(t)
	t.Parallel()
	l := newProject(t, member, `
Vagrant.configure("2") do |config|
  config.vm.box = "bento/debian-13"
  config.vm.boot_timeout = 1200
  config.vm.provider(:virtualbox) { |vb| vb.customize ["modifyvm", :id, "--memory", 128] }
  config.vm.provision "shell", inline: "if [ $(hostname) = store ]; then sleep 3; ip address add 10.78.1.9/24 dev eth1; else ping -c1 10.78.1.9; fi"
  config.vm.define "store" do |m|
    m.vm.network "private_network", ip: "10.78.1.1"
    m.vm.provider(:virtualbox) { |vb| vb.memory = 512 }
    m.vm.disk :disk, name: "data", size: "64MB"
    m.vm.provision "shell", inline: "mkfs.ext4 -q -L data /dev/sdb && ip link show eth0 && hostname >/vagrant/ticket"
  end
  config.vm.define "front" do |m|
    m.vm.network "private_network", ip: "10.78.1.20"
    m.vm.provider(:virtualbox) { |vb| vb.memory = 512 }
    m.vm.provision "shell", inline: "cp /vagrant/ticket /var/tmp/ticket"
    m.vm.provision "shell", inline: "echo last; reboot"
  end
end`)
	l.env = []string{"MCTL_IMAGE_MIRROR=" + serveCatalog(t)}
	l.says(0, words("import"), "is now the cloud image debian/13", "its network is now private", "then run `mctl up`")
	l.write("machinefile.local.yaml", "machines: {front: {disks: [{size: 8MiB, bus: sata, serial: slow}]}}")
	lacks(t, l.says(0, words("up"), "2 machines ready and provisioned"), "warning")
	equal(t, "what the store handed over", l.ssh("front", "cat /var/tmp/ticket"), "store")
	contains(t, l.namedAddresses("front"), "eth0=", "eth1=10.78.1.20/24")
	equal(t, "the SATA disk", l.ssh("front", "realpath /dev/disk/by-id/ata-QEMU_HARDDISK_slow"), "/dev/sda")
	l.run("snapshot", "save", "formatted")
	l.ssh("store", "sudo wipefs -a /dev/sdb")
	l.run("snapshot", "restore", "formatted")
	equal(t, "the SCSI disk", l.ssh("store", "sudo blkid -p -o value -s LABEL /dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_disk2"), "data")
}
