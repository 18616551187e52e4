//go:build realvm

package vm

import (
	"slices"
	"strings"
	"testing"
)

// A lab means the same on every backend. So each has to give one playbook these facts about one
// machine's NICs, names and routes. Only the default MTU is left out.

const factsPlay = `
- hosts: db
  gather_facts: false
  tasks:
    - setup: {gather_subset: ["!all", "!min", network, dns]}
    - raw: PATH=$PATH:/sbin; hostname; ip -4 route; getent hosts data db web host.mctl.internal; getent ahostsv4 db | head -n1
      register: said
    - delegate_to: localhost
      become: false
      copy:
        dest: "{{ playbook_dir }}/facts"
        content: |
          {% for name in ansible_facts.interfaces | sort if name != "lo" %}
          {% set nic = ansible_facts[name] %}
          {{ name }} {{ nic.ipv4.address }}/{{ nic.ipv4.prefix }}
          {% for ip in nic.ipv6 | default([]) if ip.scope == "global" %}
          {{ name }} {{ ip.address }}/{{ ip.prefix }} mtu {{ nic.mtu }}
          {% endfor %}
          {% endfor %}
          default {{ ansible_facts.default_ipv4.interface }} {{ ansible_facts.default_ipv4.address }} {{ ansible_facts.default_ipv4.gateway }}
          resolver {{ ansible_facts.dns.nameservers | join(" ") }}
          {{ said.stdout }}
`

const wantedFacts = `
eth0 MANAGEMENT.11/24
eth1 BACK.200/24
eth2 FRONT.5/24
eth3 SPARE.11/24
eth3 fd00:2::11/64 mtu 9000
default eth0 MANAGEMENT.11 MANAGEMENT.1
resolver MANAGEMENT.1
data
default via MANAGEMENT.1 dev eth0
FRONT.0/24 dev eth2 proto kernel scope link src FRONT.5
BACK.0/24 dev eth1 proto kernel scope link src BACK.200
MANAGEMENT.0/24 dev eth0 proto kernel scope link src MANAGEMENT.11
SPARE.0/24 dev eth3 proto kernel scope link src SPARE.11
fd00:2::11 data db
fd00:2::11 data db
BACK.200 STREAM data
MANAGEMENT.1 host.mctl.internal
FRONT.11 web.shop.test web`

// subnetOf returns the start of an address's /24, as freeSubnet does.
func subnetOf(ip string) string { return ip[:strings.LastIndex(ip, ".")] }

func checkFacts(t *testing.T, l *lab, front, back string) {
	l.run("provision", "db", "--provision-with", "facts")
	db := l.status()["db"]
	named := strings.NewReplacer(subnetOf(db.IP)+".", "MANAGEMENT.", subnetOf(db.Networks["spare"])+".", "SPARE.", front+".", "FRONT.", back+".", "BACK.")
	equal(t, "the facts", sortedLines(named.Replace(l.read("facts"))), sortedLines(wantedFacts))
}

// sortedLines leaves out the order of lines, which follows the subnets' numbers, and their spacing.
func sortedLines(text string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
