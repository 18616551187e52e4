//go:build realvm

package vm

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
)

const (
	networkNotFound = "Network not found: no network with matching name"
	hashOperation   = "internal error: Hash operation not allowed during iteration"
)

// It keeps both cores busy, so it does not run beside other tests.
func TestANewNetworkAndFourDomainsAtOnceSurviveLibvirtsPassingErrors(t *testing.T) {
	proxy := newFaultyProxy(t,
		fault{procedure: procNetworkCreate, code: errNoNetwork, message: networkNotFound, times: 2},
		fault{procedure: procDomainDefine, code: errInternal, message: hashOperation, times: 4},
		fault{procedure: procDomainStart, code: errNoNetwork, message: networkNotFound, times: 4},
		fault{procedure: procDomainStart, code: errInternal, message: hashOperation, times: 3})
	l := fixtureLab(t, system, "tectonic", "lean.box")
	l.edit("cpus: 2", "cpus: 1") // QEMU before 8.1 now and then hangs an emulated guest that has several
	l.env = append(l.env, "MCTL_URI="+proxy.uri)
	output := l.says(0, words("up --parallel=4 --overcommit"), "4 machines ready")
	equal(t, "errors that were not injected", proxy.unused(), 0)
	if strings.LastIndex(output, ": creating") > strings.Index(output, ": ready") {
		t.Errorf("the machines did not start at once:\n%s", output)
	}
	for name, ip := range map[string]string{"master0": "11", "master1": "12", "worker0": "51", "worker1": "52"} {
		equal(t, name+"'s address", l.status()[name].Networks["tectonic"], "192.168.124."+ip)
		pings := l.ssh(name, "for name in master0 demo-master-1 worker0.tt.testing demo-worker-1.tt.testing $(hostname); do ping -nc1 $name || exit; done")
		contains(t, pings, "(192.168.124.11)", "(192.168.124.12)", "(192.168.124.51)", "(192.168.124.52)")
		lacks(t, pings, "127.0.")
	}
	network := l.domain("tectonic")
	contains(t, l.virsh(t, "net-dumpxml", network), "<bridge name='tt0' stp='off'", "<domain name='tt.testing' localOnly='yes'/>", "<forward mode='nat'", "<hostname>demo-worker-1.tt.testing</hostname>")
	contains(t, strings.Join(strings.Fields(l.virsh(t, "net-info", network)), " "), "Autostart: yes")
}

func TestAnErrorThatStaysIsReportedWithItsCause(t *testing.T) {
	t.Parallel()
	proxy := newFaultyProxy(t, fault{procedure: procDomainStart, code: errNoNetwork, message: networkNotFound, times: 1000})
	l := newBlankLab(t, system, "machines: {web: {boot_timeout: 1h}}\n")
	l.env = []string{"MCTL_URI=" + proxy.uri}
	l.says(3, words("up"), "web did not become ready: starting it: "+networkNotFound, "tried 12 times")
}

func TestWhatIsTakenIsRefusedByNameBeforeAnythingIsMade(t *testing.T) {
	t.Parallel()
	subnet, hostSubnet, port := freeSubnet(), freeSubnet(), freePort()
	holder := newBlankLab(t, system, fmt.Sprintf("networks: {a: {cidr: %s.0/24, bridge: taken0}}\nmachines: {web: {networks: a}}\n", subnet))
	holder.startBlank()
	sh(t, "sh", "-ec", "ip link add office0 type bridge; ip address add "+hostSubnet+".1/24 dev office0; ip link set office0 up")
	t.Cleanup(func() { sh(t, "ip", "link", "delete", "office0") })

	l := newBlankLab(t, system, fmt.Sprintf(`
networks:
  a: {cidr: %s.128/25}
  b: {cidr: %s.0/24}
  c: {bridge: taken0}
  d: {external: nowhere}
  e: {mode: bridge, bridge: nobridge0}
machines: {web: }
`, subnet, hostSubnet))
	l.says(1, words("up"),
		"network a: "+subnet+".128/25 overlaps libvirt's network "+holder.domain("a")+", of the lab in "+holder.dir,
		"network b: "+hostSubnet+".0/24 overlaps the host's route over office0",
		"network c: the bridge name taken0 is taken by libvirt's network "+holder.domain("a"),
		`network d: libvirt has no network "nowhere"`, "network e: the host has no bridge nobridge0")
	l.says(2, words("up --uri qemu:///session"), "the rootless backend cannot run this lab", "network d: external", "network e: mode bridge")

	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	l.write("machinefile.yaml", blank+fmt.Sprintf("machines: {web: {ports: '%d:80'}}\n", port))
	for _, uri := range []string{"qemu:///system", "qemu:///session"} {
		l.says(1, []string{"up", "--uri", uri}, fmt.Sprint(port), fmt.Sprintf("pid %d", os.Getpid()))
	}
	id, _ := l.identity()
	equal(t, "the lab's id after the refusals", id, "")
}

func TestWhatWasChosenAutomaticallyMovesWhenItIsTaken(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, rootless, "machines: {web: }\n")
	l.startBlank()
	was := l.status()["web"].SSH.Port
	l.virsh(t, "destroy", l.domain("web"))
	var listener net.Listener
	eventually(t, "the switch has let go of the port", func() bool {
		var err error
		listener, err = net.Listen("tcp", loopback(was))
		return err == nil
	})
	defer listener.Close()
	eventually(t, "the SSH port has moved", func() bool {
		l.startBlank()
		return l.status()["web"].SSH.Port != was
	})

	// As after a reboot, on another Wi-Fi.
	l = newBlankLab(t, system, "machines: {web: }\n")
	l.startBlank()
	old := l.status()["web"].IP
	_, prefix := l.identity()
	l.virsh(t, "destroy", l.domain("web"))
	l.virsh(t, "net-destroy", prefix)
	sh(t, "sh", "-ec", "ip link add wifi0 type bridge; ip address add "+old+"/24 dev wifi0; ip link set wifi0 up")
	t.Cleanup(func() { sh(t, "ip", "link", "delete", "wifi0") })
	l.startBlank()
	if now := l.status()["web"].IP; now == old {
		t.Errorf("web stayed on %s", old)
	}
}

func TestMachinesJoinNetworksThatAreNotTheLabsAndLeaveThemAsTheyWere(t *testing.T) {
	needSoak(t)
	t.Parallel()
	theirs, bridged, routed := freeSubnet(), freeSubnet(), freeSubnet()
	definition := scratch + "/theirs.xml"
	writeFile(t, definition, fmt.Sprintf(`<network><name>theirs</name><bridge stp='off'/><ip address='%[1]s.1' netmask='255.255.255.0'><dhcp><range start='%[1]s.77' end='%[1]s.77'/></dhcp></ip></network>`, theirs))
	system.virsh(t, "net-create", definition)
	sh(t, "sh", "-ec", "ip link add lan0 type bridge; ip address add "+bridged+".1/24 dev lan0; ip link set lan0 up")
	t.Cleanup(func() {
		system.virsh(t, "net-destroy", "theirs")
		sh(t, "ip", "link", "delete", "lan0")
	})
	before := system.virsh(t, "net-dumpxml", "theirs")
	l := newBlankLab(t, system, fmt.Sprintf(`
networks:
  office: {external: theirs}
  lan: {mode: bridge, bridge: lan0}
  routed: {mode: route, cidr: %s.0/24}
  manual: {}
machines:
  web:
    image: ${env:LEAN}
    memory: 256MiB
    boot_timeout: 3m
    manage_hosts: true
    networks: [office, {name: lan, ip: %s.9}, {name: routed, mac: "52:54:00:12:34:56"}, {name: manual, configure: false}]
  other: {}
`, routed, bridged))
	l.run("up", "web")
	equal(t, "the leased address", l.status()["web"].Networks["office"], theirs+".77")
	equal(t, "web's NICs", l.addresses("web"), fmt.Sprintf("%s.77/24 %s.9/24 %s.11/24", theirs, bridged, routed))
	contains(t, l.ssh("web", "ping -c1 "+bridged+".1 && ping -c1 "+theirs+".1 && cat /sys/class/net/eth3/address"), "52:54:00:12:34:56")
	contains(t, l.virsh(t, "net-dumpxml", l.domain("routed")), "<forward mode='route'")

	lacks(t, l.ssh("web", "cat /etc/hosts"), "other")
	l.startBlank("other")
	contains(t, l.ssh("web", "getent hosts other"), l.status()["other"].IP)
	l.edit("manage_hosts: true", "manage_hosts: false")
	l.run("up", "web")
	lacks(t, l.ssh("web", "getent hosts web && cat /etc/hosts"), "other")
	l.destroy()
	equal(t, "their network", system.virsh(t, "net-dumpxml", "theirs"), before)
}

func TestAMachineThatIsMadeAgainAndAgainGetsItsAddressAndNewKeysEachTime(t *testing.T) {
	t.Parallel()
	subnet := freeSubnet()
	// The blank machine keeps the networks, and so their leases, alive.
	l := newBlankLab(t, system, fmt.Sprintf(`
networks: {a: {cidr: %[1]s.0/24}}
machines:
  anchor: {}
  web: {image: "${env:LEAN}", memory: 256MiB, boot_timeout: 3m, networks: {name: a, ip: %[1]s.50}}
`, subnet))
	l.startBlank("anchor")
	l.virsh(t, "destroy", l.domain("anchor"))
	lives := number(t, "MCTL_CYCLES", 3, 3)
	addresses, keys := map[string]bool{}, map[string]bool{}
	for range lives {
		l.run("up", "web")
		web := l.status()["web"]
		addresses[web.IP+" "+l.addresses("web")] = true
		keys[readFile(t, web.SSH.Key)], keys[l.read(".mctl/machines/web/known_hosts")] = true, true
		l.run("destroy", "-f", "web")
	}
	equal(t, "distinct addresses", len(addresses), 1)
	equal(t, "distinct keys", len(keys), 2*lives)
}

func TestBoxesKeepTheirAddressesThroughEachNetworkManager(t *testing.T) {
	needSoak(t)
	t.Parallel()
	for box, file := range map[string]string{
		"netplan":        "/etc/netplan/90-mctl.yaml",
		"networkd":       "/etc/systemd/network/05-mctl3.network",
		"networkmanager": "/etc/NetworkManager/system-connections/mctl3.nmconnection",
	} {
		t.Run(box, func(t *testing.T) {
			t.Parallel()
			a, b, c := freeSubnet(), freeSubnet(), freeSubnet()
			l := newLab(t, system, fmt.Sprintf(`
networks: {a: {cidr: %s.0/24}, b: {cidr: %s.0/24}, c: {cidr: %s.0/24}}
machines:
  web: {image: %s, memory: 384MiB, networks: [{name: c, ip: %[3]s.3}, {name: a, ip: %[1]s.4}, {name: b, ip: %[2]s.5}]}
`, a, b, c, image(box+".box")))
			want := fmt.Sprintf("%s.3/24 %s.4/24 %s.5/24", c, a, b)
			l.run("up")
			equal(t, "the NICs", l.addresses("web"), want)
			l.ssh("web", "sudo test -f "+file)
			l.reboot("web")
			eventually(t, "the NICs are as before", func() bool { return l.addresses("web") == want })
		})
	}
}

func TestRootlessLabsOnOneSubnetDoNotHearEachOther(t *testing.T) {
	needSoak(t)
	t.Parallel()
	const file = lean + "networks: {a: {cidr: 10.9.9.0/24}}\nmachines: {web: {networks: {name: a, ip: 10.9.9.%d}}}\n"
	first, second := newLab(t, unprivileged, fmt.Sprintf(file, 5)), newLab(t, unprivileged, fmt.Sprintf(file, 6))
	up := first.start("up")
	contains(t, second.says(0, words("up")), "using the rootless backend")
	up.exits(0)
	first.says(1, []string{"ssh", "-c", "ping -c2 -W1 10.9.9.6"}, "0 received")
	id, _ := first.identity()
	equal(t, "who may open the segments", sh(t, "stat", "-c", "%U %a", home(userName)+"/run/"+id+"-net"), userName+" 700")
}

// It cuts the link that all tests of the remote backend use, so it runs alone.
func TestADroppedLinkIsReportedAndTheNextUpConverges(t *testing.T) {
	needSoak(t)
	l := newLab(t, remote, lean+"machines: {web: {ready: test -e /tmp/go, boot_timeout: 1h}}\n")
	up := l.start("up")
	up.awaitOutput("web: waiting for SSH")
	sh(t, "ip", "link", "set", farLink, "down")
	defer sh(t, "ip", "link", "set", farLink, "up") // for the other tests, if this one fails
	contains(t, up.exits(3).output(), "the SSH link to far was lost")
	l.says(1, words("status"), "cannot log in to far")
	sh(t, "ip", "link", "set", farLink, "up")

	l.edit("1h", "10s")
	eventually(t, "the guest is reached", func() bool { return strings.Contains(l.says(3, words("up"), "console: "), `"test -e /tmp/go"`) })
	l.ssh("web", "touch /tmp/go")
	l.edit("10s", "3m")
	l.run("up")
}
