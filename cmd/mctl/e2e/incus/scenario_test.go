//go:build realincus

package incus

import "testing"

func TestScenariosBeginFromTheDisksOfOneLabAndACrashedMachineYieldsItsFiles(t *testing.T) {
	soakOnly(t)
	before := len(objects(t))
	l := newLab(t, containers+`
machines: {web: {}}
provision: {shell: touch /provisioned}
collect: [/words]
x-alone: &alone {name: alone, shell: test -e /provisioned && mkdir /mark}
scenarios:
  healed: [*alone, {fault: crash web}, {fault: clear}, {shell: test -e /mark}]
  lost: [*alone, {shell: echo last words >/words}, {fault: crash web}, {name: wrong, local: "false"}]
  cut: {fault: isolate web}
`)
	contains(t, l.fails(2, "test"), "`fault: isolate web` cannot run", "qemu:///session")
	contains(t, l.fails(4, "test", "--scenario", "healed,lost", "--artifacts", "evidence"), "--- healed: passed", "web: restored", "step wrong failed")
	equal(t, "a file of the crashed machine", l.read("evidence/scenario-lost/machines/web/files/words"), "last words\n")
	equal(t, "objects in Incus", len(objects(t)), before)
}
