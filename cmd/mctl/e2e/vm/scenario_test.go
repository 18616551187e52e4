//go:build realvm

package vm

import "testing"

// The file in /run is only in the guests' memory. A scenario that meets another's mark or partition fails.
const withScenarios = lean + `
machines: {a: , b: }
provision: {shell: touch /run/provisioned}
collect: [/var/tmp/words]
x-alone: &alone {name: alone, hosts: a, shell: test -e /run/provisioned && mkdir /var/tmp/mark && ping -c1 -w60 b}
scenarios:
  cut: [*alone, {fault: isolate b}, {hosts: a, shell: "! ping -c1 -W1 b"}]
  whole: [*alone]
  healed: [*alone, {fault: clock b +1h}, {fault: crash b}, {fault: clear crash}, {hosts: b, shell: test ! -e /run/provisioned && date +%s}]
  lost: [{hosts: b, shell: echo last words >/var/tmp/words; sync}, {fault: crash b}, {hosts: a, shell: ping -c1 -W1 b, eventually: 3s}]
`

func TestEachScenarioGetsACopyOfTheRunningLab(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, []backend{system, remote}, func(t *testing.T, b backend) {
		l := newLab(t, b, withScenarios)
		if soaking() {
			output := l.says(4, words("test --artifacts evidence --save-failure failure --unencrypted"), "--- cut: passed", "--- whole: passed", "--- healed: passed", "did not pass within 3s")
			lacks(t, output, "built from nothing")
			equal(t, "a file of the crashed machine", l.read("evidence/scenario-lost/machines/b/files/var/tmp/words"), "last words\n")
			l.run("up", "--from", "failure-lost", "--unencrypted")
			l.says(0, words("fault clear"), "cleared fault 1: crash b")
			equal(t, "that file in the export", l.ssh("b", "cat /var/tmp/words"), "last words")
		} else {
			l.says(0, words("test --scenario cut,whole"), "--- cut: passed", "b: restored", "--- whole: passed")
		}
		equal(t, "the instances that are left", sh(t, "ls", l.path(".mctl/instances")), "")
	})
}
