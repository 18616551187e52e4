//go:build realincus

package incus

import (
	"strings"
	"testing"
)

func TestNetworksCrossTheMembersAndLabsDoNotHearEachOther(t *testing.T) {
	soakOnly(t)
	incus(t, "query", "-X", "POST", "/1.0/networks?target=m1", "-d", `{"name": "shared"}`)
	incus(t, "query", "-X", "POST", "/1.0/networks?target=m2", "-d", `{"name": "shared"}`)
	incus(t, "query", "-X", "POST", "/1.0/networks?target=m3", "-d", `{"name": "shared"}`)
	incus(t, "network", "create", "shared", "ipv4.address=10.77.0.1/24", "ipv6.address=none")
	t.Cleanup(func() { incus(t, "network", "delete", "shared") })
	const machinefile = containers + `
networks:
  same: {mode: private, cidr: 10.0.0.0/24}
  inner: {mode: isolated, domain: lab.test}
  theirs: {external: shared}
machines:
  a: {host: m1, networks: [inner, {name: same, ip: 10.0.0.1}, theirs]}
  b: {host: m2, networks: [inner, {name: same, ip: 10.0.0.2, interface: eth1}, inner]}
`
	first, second := newLab(t, machinefile), newLab(t, machinefile)
	second.edit("10.0.0.2", "10.0.0.3")
	second.env = append(second.env, "MCTL_RUNTIME_DIR=/run/mctl-other") // as another client, which shares no lock
	one, other := first.start("up"), second.start("up")
	one.exits(0)
	other.exits(0)

	ours, theirs := first.status(), second.status()
	contains(t, ours["a"].Networks["theirs"], "10.77.0.")
	contains(t, first.in("b", "ip address show eth1"), "10.0.0.2/24")
	pings := func(address string) string {
		return first.in("a", "sudo ping -c 1 -W 2 "+address+" >/dev/null && echo heard || echo unheard")
	}
	for _, address := range []string{"b", "b.lab.test", "10.0.0.2", ours["b"].IP, theirs["a"].Networks["theirs"], "192.0.2.254"} {
		equal(t, address, pings(address), "heard")
	}
	for _, address := range []string{"10.0.0.3", theirs["a"].IP, theirs["b"].IP, theirs["a"].Networks["inner"]} {
		equal(t, "the other lab's "+address, pings(address), "unheard")
	}

	equal(t, "the way out of an isolated network", first.in("a", "sudo ip route add 192.0.2.254 via "+strings.TrimRight(ours["a"].Networks["inner"], "0123456789")+"1")+pings("192.0.2.254"), "unheard")

	first.ok("halt")
	first.edit("domain: lab.test", "cidr: 10.88.0.0/24")
	first.ok("up")
	contains(t, first.in("a", "sudo ping -c 1 b"), "from b (10.88.0.")
}

func TestAGuestThatCannotReachOtherMembersSaysWhy(t *testing.T) {
	soakOnly(t)
	sh(t, "member", "run", "m2", "nft", "table ip wall { chain in { type filter hook input priority 0; udp dport 4789 drop; }; }")
	l := newLab(t, containers+"machines: {a: {host: m1}, b: {host: m2, depends_on: a}}")
	output := l.fails(3, "up")
	sh(t, "member", "run", "m2", "nft", "delete table ip wall")
	contains(t, output, "b did not become ready", "from the member m2 it gets no answer from a", "UDP port 4789")
	l.ok("up")
}

func TestAGuestWhoseHostDropsDHCPNamesTheFirewallsRule(t *testing.T) {
	soakOnly(t)
	for _, m := range []string{"m1", "m2", "m3"} {
		sh(t, "member", "run", m, "nft", "table ip wall { chain in { type filter hook input priority 0; udp dport 67 drop; }; }")
		defer sh(t, "member", "run", m, "nft", "delete table ip wall")
	}
	l := newLab(t, containers+"machines: {a: {boot_timeout: 20s}}")
	contains(t, l.fails(3, "up"), "It got no address by DHCP", "--add-interface=mctl+", "ufw allow in on mctl+")
}

func TestMembersWithoutADefaultRouteNeedAnInterface(t *testing.T) {
	soakOnly(t)
	for _, m := range []string{"m1", "m2", "m3"} {
		sh(t, "member", "run", m, "ip", "route", "delete", "default")
		defer sh(t, "member", "run", m, "ip", "route", "add", "default", "via", "192.0.2.254")
	}
	l := newLab(t, containers+"machines: {a: }")
	contains(t, l.fails(1, "up"), "No default gateway", "incus.interface")
	l.edit("remote: rig", "remote: rig, interface: eth0")
	l.ok("up")
}

func TestEveryPairOfMembersIsTried(t *testing.T) {
	soakOnly(t)
	sh(t, "member", "run", "m3", "nft", "table ip wall { chain in { type filter hook input priority 0; ip saddr 192.0.2.2 udp dport 4789 drop; }; }")
	defer sh(t, "member", "run", "m3", "nft", "delete table ip wall")
	l := newLab(t, containers+"machines: {a: {host: m1}, b: {host: m2, depends_on: a}, c: {host: m3, depends_on: b}}")
	contains(t, l.fails(3, "up"), "2 of 3 machines ready", "from the member m3 it gets no answer from b (")
}

func TestALabJoinsABridgeOfTheMembers(t *testing.T) {
	soakOnly(t)
	for _, m := range []string{"m1", "m2", "m3"} { // of which any may be the one that answers
		sh(t, "member", "run", m, "sh", "-ec", "ip link add lan up type bridge; ip address add 10.66.0.1/24 dev lan")
		t.Cleanup(func() { sh(t, "member", "run", m, "ip", "link", "delete", "lan") })
	}
	l := newLab(t, containers+`
networks: {lan: {mode: bridge, bridge: lan, cidr: 10.66.0.0/24}}
machines: {web: {host: m1, networks: [{name: lan, ip: 10.66.0.2}]}}
`)
	l.ok("up")
	contains(t, l.in("web", "sudo ping -c 1 10.66.0.1"), "1 received")
}

// The members pass no VXLAN here, as in a cloud that carries no multicast.
func TestALabCrossesTheMembersOnOVN(t *testing.T) {
	soakOnly(t)
	sh(t, "ovn")
	incus(t, "network", "create", "ovn0", "--type", "ovn", "network=none", "ipv4.address=10.20.0.1/24", "ipv6.address=none")
	t.Cleanup(func() {
		incus(t, "network", "delete", "ovn0")
		incus(t, "config", "unset", "network.ovn.northbound_connection")
	})
	for _, m := range []string{"m1", "m2", "m3"} {
		sh(t, "member", "run", m, "nft", "table ip wall { chain in { type filter hook input priority 0; udp dport 4789 drop; }; }")
		defer sh(t, "member", "run", m, "nft", "delete table ip wall")
	}
	const machinefile = containers + `
networks: {wide: {external: ovn0}}
machines:
  node: {count: 3, host: "m${machine:index}", networks: [{name: wide, ip: "10.20.0.1${machine:index}"}]}
provision:
  - ansible: {playbook: site.yml}
`
	l := newLab(t, machinefile)
	l.write("site.yml", meet)
	l.ok("up")
	equal(t, "the hosts of each Ansible run", l.read("runs"), "3\n")
	contains(t, l.in("node1", "sudo ping -c 1 node2"), "from node2 (10.20.0.12)")
	contains(t, l.in("node1", "head -c 7 </dev/tcp/node3/22"), "SSH-2.0")
	contains(t, incus(t, "network", "list-leases", "ovn0"), "10.20.0.13")

	other := newLab(t, containers+`
networks: {wide: {external: ovn0}}
machines:
  leased: {host: m2, networks: [wide]}
  twin: {networks: [{name: wide, ip: 10.20.0.11}], autostart: false}
`)
	other.ok("up")
	contains(t, l.in("node1", "sudo ping -c 1 "+other.status()["leased"].Networks["wide"]), "1 received")
	contains(t, other.fails(3, "up", "twin"), "10.20.0.11", "already")
}

func TestNetworksAreMadeAndRemovedWhileOtherInterfacesVanish(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+"machines: {a: {host: m1}}")
	for _, command := range [][]string{{"up"}, {"destroy", "-f"}} {
		sh(t, "member", "run", "m2", "sh", "-c", `seq -f 'link add other%g group 7 type veth' 200 | ip -batch -`)
		running := l.start(command...)
		// The interfaces go as soon as Incus is seen to read them, as those of a container do when it stops.
		sh(t, "member", "run", "m2", "timeout", "20", "sh", "-c", `until pgrep -f 'link show [o]ther'; do :; done`)
		sh(t, "member", "run", "m2", "ip", "link", "delete", "group", "7")
		running.exits(0)
	}
}
