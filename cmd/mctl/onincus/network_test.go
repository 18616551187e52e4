//go:build realincus

package onincus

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
