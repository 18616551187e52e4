//go:build realvm

package vm

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestTheEtcdExampleLosesItsLeaderElectsAnotherAndHeals(t *testing.T) {
	eachBackend(t, nil, anyOf(system, unprivileged, remote), func(t *testing.T, b backend) {
		l := newExample(t, b, "etcd", "", "IMAGE="+image("etcd.box"))
		l.says(0, words("test --no-cache --idempotent --junit report.xml -- ./failover.sh"), "has taken over from", "has caught up", "3 machines destroyed")
		contains(t, l.read("report.xml"), `tests="5" failures="0"`, `name="idempotent etcd"`, `name="members"`)
		equal(t, "the instances that are left", sh(t, "ls", l.path(".mctl/instances")), "")
	})
}

// Two instances have the same private subnet, on which a guest has the first address, and the same guest port.
const sameForAll = lean + `
networks: {inner: {mode: private, cidr: 10.0.0.0/24, cidr6: "fd00:a::/64"}}
machines:
  a: {networks: [{name: inner, ip: 10.0.0.1, ip6: "fd00:a::1"}], ports: ["22"], vars: {token: "${env:TOKEN:-none}"}}
  b: {networks: [{name: inner, ip: 10.0.0.2, ip6: "fd00:a::2"}], autostart: "${env:BOTH:-true}"}
provision:
  - hosts: a
    shell: echo ${lab:instance} >/var/tmp/instance; cp /etc/ssh/ssh_host_ed25519_key /var/tmp/key.txt
hooks: [{event: after_ready, hosts: a, command: 'echo $MCTL_PORT_22 >port-$MCTL_INSTANCE'}]
collect: ["/var/tmp/*"]
`

func hoursAhead(l *lab, machine string) int {
	seconds, _ := strconv.ParseInt(l.ssh(machine, "date +%s"), 10, 64)
	return int(time.Until(time.Unix(seconds, 0)).Round(time.Hour).Hours())
}

func TestInstancesDoNotCollideAndFaultsAreMadeFromOutside(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, anyOf(remote, system), func(t *testing.T, b backend) {
		l := newLab(t, b, sameForAll)
		other := *l
		other.env = []string{"MCTL_INSTANCE=other", "BOTH=false"}
		l.env = append(l.env, "TOKEN=plum-orchid")
		t.Cleanup(func() { other.run("destroy", "-f") })
		together([]*lab{l, &other}, "up")
		l.part("nothing collides", func(t *testing.T, l *lab) {
			for name, instance := range map[string]*lab{"default": l, "other": &other} {
				port, _ := strconv.Atoi(strings.TrimSpace(l.read("port-" + name)))
				equal(t, "the port", instance.run("port", "a", "22"), loopback(port))
				equal(t, "what answers there", greeting(port), "SSH-2.0-")
				contains(t, instance.run("inventory"), fmt.Sprint(port))
				ping := map[string]string{"default": "ping -c1 -w60", "other": "ping -c1 -W1"}[name]
				equal(t, "the instance", instance.ssh("a", "cat /var/tmp/instance; "+ping+" 10.0.0.2 >/dev/null || echo alone"), map[string]string{"default": "default", "other": "other\nalone"}[name])
			}
			l.says(0, words("status"), "other instances, which --instance reaches: other")
			contains(t, l.run("global-status"), "(instance other)")
			other.run("destroy", "-f")
		})
		reaches := func(l *lab) string {
			return l.ssh("a", "for ip in 10.0.0.2 "+l.status()["b"].IP+"; do ping -c2 -i0.2 -W2 $ip >/dev/null && echo yes || echo no; done")
		}
		l.part("a partition", func(t *testing.T, l *lab) {
			l.run("fault", "partition", "a", "b")
			equal(t, "whether a reaches b on each network", reaches(l), "no\nno")
			equal(t, "whether b reaches a", l.ssh("b", "ping -c1 -W1 10.0.0.1 >/dev/null || echo no"), "no")
			l.says(0, words("status"), "fault: partition a from b")
			l.run("snapshot", "save", "cut")
			l.says(0, words("fault clear"), "cleared fault 1: partition a from b")
			l.run("fault", "clock", "b", "+1h")
			l.run("snapshot", "restore", "cut")
			equal(t, "whether a reaches b after the restore", reaches(l), "no\nno")
			equal(t, "how many hours b's clock is ahead", hoursAhead(l, "b"), 0)
			l.run("fault", "clear", "1")
			eventually(t, "a reaches b again", func() bool { return reaches(l) == "yes\nyes" })
		})
		l.part("one direction and one port", func(t *testing.T, l *lab) {
			// A refusal shows that packets pass both ways.
			const probe = `for port in 22 23; do timeout 2 bash -c "</dev/tcp/%s/$port" 2>/dev/null; echo $?; done`
			l.run("fault", "partition", "a", "b", "--one-way", "--port", "22")
			for _, prefix := range []string{"10.0.0.", "fd00:a::"} {
				equal(t, "how a's connections to "+prefix+"2 end", l.ssh("a", fmt.Sprintf(probe, prefix+"2")), "124\n1")
				equal(t, "how b's connections to "+prefix+"1 end", l.ssh("b", fmt.Sprintf(probe, prefix+"1")), "0\n1")
			}
			l.run("fault", "partition", "a", "b", "--one-way")
			const pings = "$(awk '/^Icmp: [0-9]/ { print $10 }' /proc/net/snmp)"
			before := l.ssh("a", "echo "+pings)
			l.ssh("b", "sudo ip neighbour flush all; ! ping -c1 -W2 10.0.0.1")
			equal(t, "how many of b's pings have reached a", l.ssh("a", "echo $(("+pings+" - "+before+"))"), "1")
			l.run("fault", "clear", "partition")
		})
		l.part("a clock and a slow disk", func(t *testing.T, l *lab) {
			l.run("fault", "clock", "b", "-48h")
			equal(t, "how many hours b's clock is ahead", hoursAhead(l, "b"), -48)
			l.run("fault", "slow-disk", "b", "512KiB")
			limit := func() string {
				return regexp.MustCompile(`total_bytes_sec *: (\d+)`).FindStringSubmatch(b.virsh(t, "blkdeviotune", l.domain("b"), "vda"))[1]
			}
			equal(t, "the limit of b's disk", limit(), "524288")
			l.run("fault", "clear")
			equal(t, "that limit afterwards", limit(), "0")
			equal(t, "how many hours b's clock is ahead afterwards", hoursAhead(l, "b"), 0)
		})
		l.part("a delay and a loss", func(t *testing.T, l *lab) {
			if b != unprivileged {
				l.says(2, words("fault delay a 200ms"), "backend has no delay")
				lacks(t, l.run("fault", "list"), "delay")
				return
			}
			l.run("fault", "delay", "a", "200ms", "--jitter", "20ms")
			least, _ := strconv.ParseFloat(regexp.MustCompile(`= ([\d.]+)/`).FindStringSubmatch(l.ssh("b", "ping -c3 -i0.3 10.0.0.1"))[1], 64)
			if least < 180 {
				t.Errorf("the quickest answer took %v ms", least)
			}
			l.run("fault", "loss", "a", "100%")
			equal(t, "whether a reaches b", reaches(l), "no\nno")
			l.run("fault", "clear")
		})
		l.part("a pause, a crash and their evidence", func(t *testing.T, l *lab) {
			port := l.run("port", "a", "22")
			l.ssh("b", "echo last words plum-orchid | sudo tee /dev/ttyS0")
			l.ssh("a", "echo token plum-orchid | sudo tee /dev/kmsg")
			l.run("fault", "pause", "b")
			l.says(0, words("collect evidence"), "b yields only its console")
			contains(t, l.read("evidence/machines/b/console.log"), "last words ***")
			contains(t, l.read("evidence/machines/a/kernel.log"), "Linux version", "token ***")
			lacks(t, l.read("evidence/run/inventory.yaml"), "orchid")
			equal(t, "a collected file", l.read("evidence/machines/a/files/var/tmp/instance"), "default\n")
			equal(t, "a collected key", l.read("evidence/machines/a/files/var/tmp/key.txt"), "[a private key was left out]\n\n")
			contains(t, l.read("evidence/run/timings.json"), "boot")
			l.ssh("a", "sync")
			l.run("fault", "crash", "a")
			equal(t, "the states", l.states(), "stopped paused")
			l.run("fault", "isolate", "b")
			l.run("up", "a")
			equal(t, "a's port after its crash", l.run("port", "a", "22"), port)
			l.run("fault", "clear")
			eventually(t, "a reaches b again", func() bool { return reaches(l) == "yes\nyes" })
		})
		id, _ := l.identity()
		l.destroy()
		if b != unprivileged {
			lacks(t, b.virsh(t, "nwfilter-list"), id)
		}
	})
}

func TestEightTestsAtOnceFromOneFolderPassAndLeaveNothing(t *testing.T) {
	needSoak(t)
	onOwnHost(t, func() {
		l := newLab(t, system, strings.Replace(sameForAll, "${env:BOTH:-true}", "false", 1)+"verify: [{hosts: a, shell: 'grep -x ${lab:instance} /var/tmp/instance'}]\n")
		before := holdings(t)
		together([]*lab{l, l, l, l, l, l, l, l}, "test --overcommit")
		checkHoldings(t, before)
		if left, _ := os.ReadDir(l.path(".mctl/instances")); len(left) > 0 {
			t.Errorf("instances are left: %v", left)
		}
	})
}
