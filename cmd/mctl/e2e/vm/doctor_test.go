//go:build realvm

package vm

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

type finding struct{ Check, Status, Message, Fix string }

func findings(t *testing.T, document string) map[string]finding {
	t.Helper()
	var report struct{ Checks []finding }
	if err := json.Unmarshal([]byte(document), &report); err != nil {
		t.Fatalf("%v: %s", err, document)
	}
	all := map[string]finding{}
	for _, f := range report.Checks {
		all[f.Check] = f
	}
	return all
}

func TestDoctorPassesAHostThatRunsLabs(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, []backend{system, rootless, remote}, func(t *testing.T, b backend) {
		l := newBlankLab(t, b, "machines: {web: }\n")
		found := findings(t, l.run("doctor", "--json"))
		for _, check := range []string{"machinefile", "backend", "QEMU", "qemu-img", "firmware", "memory", "ssh", "Ansible"} {
			equal(t, check, found[check].Status, "ok")
		}
		for check, applies := range map[string]bool{"networks": b == system || b == remote, "firewall": b == system || b == remote, "virtiofsd": b == system} {
			equal(t, "whether "+check+" passed", found[check].Status == "ok", applies)
		}
		contains(t, found["pool"].Message, " free in /")
		equal(t, "whether dnsmasq was looked for", found["dnsmasq"].Status == "ok", b == system || b == remote)
		if b == unprivileged {
			contains(t, found["system daemon"].Fix, "sudo usermod -aG libvirt")
		}
		if _, err := os.Stat(l.path(".mctl")); err == nil {
			t.Error("the doctor made .mctl")
		}

		l.edit("32MiB", "15TiB")
		contains(t, l.says(1, words("doctor"), "problem  memory: "), "pass --overcommit")
	})
}

// lackingScript takes one thing after another from a host of its own. Each time
// it keeps what the doctor says, and what a failing up does.
const lackingScript = `
try() {
	mctl doctor --json >"$1.doctor"
	mctl up --json >"$1.up"
}
hide() {
	program=$(command -v "$1")
	mount --bind /dev/null "$program" && try "$1"
	umount "$program"
}
hide dnsmasq
mount -t tmpfs -o size=8k tmpfs /var/lib/libvirt/images && try pool
mctl destroy -f
umount /var/lib/libvirt/images
hide qemu-img
mount -t tmpfs tmpfs /usr/share/qemu/firmware && try firmware
mctl destroy -f`

func TestAFailingUpGivesTheDoctorsAdvice(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {web: {firmware: uefi, boot_timeout: 1m}}\n")
	rig := sh(t, "realpath", "../../../../hack/rig")
	l.startProgram(l.program(rig, "sh", "-c", lackingScript)).exits(0)
	for check, fix := range map[string]string{
		"dnsmasq": "apt install dnsmasq-base", "qemu-img": "apt install qemu-utils", "firmware": "apt install ovmf", "pool": "mctl prune",
	} {
		advice := findings(t, l.read(check+".doctor"))[check].Fix
		contains(t, advice, fix)
		events := strings.Split(strings.TrimSpace(l.read(check+".up")), "\n")
		var last struct{ Event, Message, Fix string }
		_ = json.Unmarshal([]byte(events[len(events)-1]), &last)
		equal(t, "the advice with "+last.Message, last.Event+": "+last.Fix, "error: "+advice)
	}
}
