//go:build realvm

package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// namedAddresses returns a guest's IPv4 addresses as NIC=ADDRESS, sorted.
func (l *lab) namedAddresses(machine string) string {
	l.t.Helper()
	var found []string
	for line := range strings.Lines(l.ssh(machine, "PATH=$PATH:/sbin ip -o -4 address")) {
		found = append(found, strings.Fields(line)[1]+"="+strings.Fields(line)[3])
	}
	slices.Sort(found)
	return strings.Join(found, " ")
}

func TestNICsHaveTheirNamesAddressesAndMTUInEveryKindOfGuestColdWarmAndAfterAReboot(t *testing.T) {
	needSoak(t)
	t.Parallel()
	for _, file := range []string{"lean.box", "cloud.qcow2", "netplan.box", "networkd.box", "networkmanager.box"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			l := newProject(t, system, fmt.Sprintf(`
Vagrant.configure("2") do |config|
  config.vm.box = %q
  config.vm.boot_timeout = 1200
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.provider(:virtualbox) { |vb| vb.memory = 384 }
  config.vm.network "private_network", ip: "10.79.0.1", virtualbox__intnet: "a"
  config.vm.network "private_network", ip: "10.79.1.1", virtualbox__intnet: "b"
  config.vm.network "private_network", virtualbox__intnet: "b", auto_config: false
  config.vm.provision "shell", inline: "ip link set enp0s10 up", run: "always"
end`, image(file)))
			check := func(when, want, first, unconfigured string) {
				t.Helper()
				if got := l.namedAddresses("default"); !strings.Contains(got, want) || strings.Count(got, "10.79.") != 2 {
					t.Errorf("%s the NICs are %s, want %s", when, got, want)
				}
				contains(t, l.ssh("default", "test -e /sys/class/net/"+unconfigured+" && PATH=$PATH:/sbin ip address show "+first), "mtu 9000", "fd00:1::5/64")
			}
			l.run("import")
			l.edit("10.79.0.0/24,", "10.79.0.0/24, mtu: 9000,")
			l.edit("ip: 10.79.0.1,", `ip: 10.79.0.1, ip6: "fd00:1::5",`)
			lacks(t, l.says(0, words("up --warm"), "default: cloning"), "warning", "cold")
			check("in a clone", "enp0s8=10.79.0.1/24 enp0s9=10.79.1.1/24", "enp0s8", "enp0s10")

			// These are the kernel's own names, in another order.
			l.edit("interface: enp0s8", "interface: eth3")
			l.edit("interface: enp0s9", "interface: eth2")
			l.edit("interface: enp0s10", "interface: eth1")
			l.edit("set enp0s10 up", "set eth1 up")
			contains(t, l.run("status"), "as eth3")
			l.run("reload")
			check("after an edit", "eth2=10.79.1.1/24 eth3=10.79.0.1/24", "eth3", "eth1")
			l.reboot("default")
			eventually(t, "it has its addresses", func() bool {
				return l.ssh("default", "PATH=$PATH:/sbin ip -o address | grep -c -e 10.79. -e fd00:1::5; true") == "3"
			})
			check("after a reboot", "eth2=10.79.1.1/24 eth3=10.79.0.1/24", "eth3", "eth1")
		})
	}
}

func TestThirtyTwoNICsAreWiredInOrder(t *testing.T) {
	eachBackend(t, nil, []backend{system, unprivileged}, func(t *testing.T, b backend) {
		l := newProject(t, b, `
Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("LEAN")
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.provider(:libvirt) { |lv| lv.memory = 384 }
  %w[left right].each.with_index(1) do |name, host|
    config.vm.define name do |m|
      (1..32).each { |n| m.vm.network "private_network", ip: "10.80.#{[n, 31].min}.#{host + n / 32 * 10}", virtualbox__intnet: "wire#{[n, 31].min}" }
    end
  end
end`)
		l.run("import")
		l.run("up", "left")
		lacks(t, l.says(0, words("up --warm right"), "right: cloning"), "warning", "cold")
		for host, machine := range []string{"left", "right"} {
			l.ssh(machine, fmt.Sprintf("for n in $(seq 30); do ping -c1 -I eth$n 10.80.$n.%d || exit; done", 2-host))
		}
		contains(t, l.namedAddresses("right"), "eth31=10.80.31.2/24 eth32=10.80.31.12/24")
		l.ssh("left", "ping -c1 10.80.31.12")
		if b == unprivileged { // libvirt's packet filter takes minutes for so many NICs
			l.run("fault", "partition", "left", "right")
			l.ssh("left", "! ping -c1 -W2 -I eth32 10.80.31.12")
		}
	})
}
