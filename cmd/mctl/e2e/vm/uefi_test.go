//go:build realvm

package vm

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// bootEntry keeps a word as the description of a boot entry that is not active, and so changes no boot.
const bootEntry = `dir=/sys/firmware/efi/efivars
mountpoint -q $dir || mount -t efivarfs none $dir
exec python3 - $dir/Boot0099-8be4df61-93ca-11d2-aa0d-00e098032b8c "$@" <<'END'
import os, struct, sys
file, *word = sys.argv[1:]
if word:
    last_node = bytes([0x7F, 0xFF, 4, 0])
    os.write(os.open(file, os.O_WRONLY | os.O_CREAT), struct.pack("<IIH", 7, 0, 4) + (word[0] + "\0").encode("utf-16-le") + last_node)
else:
    print(open(file, "rb").read()[10:-6].decode("utf-16-le") if os.path.exists(file) else "none")
END
`

// These start a process that lasts until the guest's next boot, and print whether it is "active" or "inactive".
const (
	startMarker = "setsid sleep 1d </dev/null >/dev/null 2>&1 &"
	markerState = "pgrep -fx 'sleep 1d' >/dev/null && echo active || echo inactive"
)

// The steps leave a boot entry and a process.
const uefiLab = `
machines:
  efi: {image: "${env:LEAN_UEFI}", memory: 256MiB, boot_timeout: 20m, firmware: uefi}
provision:
  - {name: script, file: {from: boot-entry, to: /var/tmp/boot-entry}, cache: true}
  - {name: marks, shell: "sh -e /var/tmp/boot-entry built; ` + startMarker + `", cache: true}
`

func newUEFILab(t *testing.T, b backend) *lab {
	l := newLab(t, b, uefiLab).withOwnCache()
	l.write("boot-entry", bootEntry)
	return l
}

func (l *lab) setBootEntry(word string) { l.ssh("efi", "sudo sh -e /var/tmp/boot-entry "+word) }

// checkMarks looks for the boot entry, and the state of the process.
func (l *lab) checkMarks(after, entry, process string) {
	l.t.Helper()
	equal(l.t, "the boot entry and the process after "+after, l.ssh("efi", "sudo sh -e /var/tmp/boot-entry; "+markerState), entry+"\n"+process)
}

// checkKeptMarks also starts QEMU anew, which then has only the file of the variables.
func (l *lab) checkKeptMarks(after, entry string) {
	l.t.Helper()
	l.checkMarks(after, entry, "active")
	l.run("reload", "--no-provision")
	l.checkMarks(after+" and a boot", entry, "inactive")
}

// checkAppArmorAllowsVariables asks libvirt's helper for the rules that it would give a running machine.
func (l *lab) checkAppArmorAllowsVariables(machine string) {
	l.t.Helper()
	rules := sh(l.t, "sh", "-ec", `virsh dumpxml "$1" | /usr/lib/libvirt/virt-aa-helper --dryrun -c -u "libvirt-$(virsh -q domuuid "$1")"`, "sh", l.domain(machine))
	if !regexp.MustCompile(`\+variables\.\w+" rwk,`).MatchString(rules) {
		l.t.Errorf("AppArmor would keep QEMU from the variables:\n%s", rules)
	}
}

func TestAUEFIMachineKeepsItsVariablesAndMemoryWhereverItIsSaved(t *testing.T) {
	eachBackend(t, nil, anyOf(remote, system, unprivileged), keepingItsSubnets(func(t *testing.T, b backend) {
		l := newUEFILab(t, b)
		lacks(t, l.says(0, words("up --warm --cache-to ../cache --unencrypted"), "efi: cloning", "uploaded the lab after step marks"), "cold", "only its disks", "warning")
		l.setBootEntry("exported")
		lacks(t, l.says(0, words("export ../export --unencrypted")), "only the disks")
		l.checkKeptMarks("a warm start", "exported")

		l.says(0, words("up --recreate -f"), "cache hit")
		l.checkMarks("a hit", "built", "active")
		if onDebian13() {
			l.run("snapshot", "save", "running")
			l.setBootEntry("later")
		} else {
			l.says(2, words("snapshot save running"), "before 10.10", "halt it first")
		}
		l.run("halt")
		l.run("snapshot", "save", "halted")
		l.run("up")
		want := map[bool]string{true: "later", false: "built"}[onDebian13()]
		l.checkMarks("a hit and a boot", want, "inactive")
		l.setBootEntry("undone")
		l.run("snapshot", "restore", "halted")
		l.run("up")
		l.checkMarks("a halted snapshot", want, "inactive")
		if onDebian13() {
			l.run("snapshot", "restore", "running")
			l.checkKeptMarks("a running snapshot", "built")
		}
		l.run("snapshot", "delete", "halted")
		id, _ := l.identity()
		for line := range strings.Lines(l.volumes()) {
			if strings.Contains(line, id) {
				lacks(t, line, "snapshot", "overlay", "+firmware")
			}
		}

		l.destroy()
		l.run("cache", "prune", "--all")
		l.says(0, words("up --cache-from ../cache --unencrypted"), "cache hit", "downloaded")
		l.checkKeptMarks("a hit in a location", "built")
		l.destroy()
		lacks(t, l.says(0, words("up --from ../export --unencrypted")), "warning")
		l.checkKeptMarks("an export", "exported")
	}))
}

func TestTheScenariosOfAUEFIMachineGetItsVariablesAndMemory(t *testing.T) {
	needSoak(t)
	t.Parallel()
	l := newUEFILab(t, unprivileged)
	l.edit("provision:", `x-check: &check {shell: "test $(sh -e /var/tmp/boot-entry) = built && sh -e /var/tmp/boot-entry changed && pgrep -fx 'sleep 1d' && sync"}
scenarios:
  first: [*check]
  copy: [*check, {fault: crash efi}, {fault: clear crash}, {shell: "test $(sh -e /var/tmp/boot-entry) = changed"}]
provision:`)
	l.says(0, words("test --no-cache"), "--- first: passed", "efi: restored", "--- copy: passed")
}

// otherFirmware gives the host one UEFI firmware, at another path.
const otherFirmware = `dir=/var/lib/libvirt/images
cp /usr/share/OVMF/OVMF_CODE%[1]s.fd $dir/CODE.fd
cp /usr/share/OVMF/OVMF_VARS%[1]s.fd $dir/VARS.fd
sed 's,/usr/share/OVMF/OVMF_\(....\)_4M,'$dir'/\1,' /usr/share/qemu/firmware/60-edk2-x86_64.json >$dir/only.json
mount -t tmpfs tmpfs /usr/share/qemu/firmware
cp $dir/only.json /usr/share/qemu/firmware
mount -t tmpfs tmpfs /usr/share/OVMF`

func TestAUEFILabOpensOnAHostWithOtherFirmware(t *testing.T) {
	needSoak(t)
	if onDebian13() {
		t.Skip("only Debian 12 has firmware of two sizes")
	}
	t.Parallel()
	onOwnHost(t, func() {
		l := newUEFILab(t, system)
		l.run(words("up --cache-to ../cache --unencrypted")...)
		l.run(words("export ../export --unencrypted")...)
		withFirmware := func(size string) {
			l.destroy()
			l.run("cache", "prune", "--all")
			stopDaemon(t)
			sh(t, "sh", "-ec", fmt.Sprintf(otherFirmware, size))
			startDaemon(t)
		}
		withFirmware("_4M")
		lacks(t, l.says(0, words("up --from ../export --unencrypted")), "warning")
		l.checkKeptMarks("an export", "built")

		sh(t, "umount", "/usr/share/OVMF", "/usr/share/qemu/firmware")
		withFirmware("")
		l.says(0, words("up --from ../export --unencrypted"), "boot from the export's disks", "efi begins without its boot entries")
		l.checkMarks("an export that does not fit", "none", "inactive")
		l.destroy()
		l.says(0, words("up --cache-from ../cache --unencrypted"), "its UEFI variables are for firmware that keeps them in 528 KiB")
		l.checkMarks("a checkpoint that does not fit", "built", "active")
	})
}

func TestAUEFILabOfTheLastReleaseKeepsItsVariables(t *testing.T) {
	eachBackend(t, nil, anyOf(system, unprivileged), keepingItsSubnets(func(t *testing.T, b backend) {
		l := newUEFILab(t, b)
		old := l.release("129bc74")
		old("up --no-cache")
		if onDebian13() {
			old("halt")
			old("snapshot save old")
			l.run("snapshot", "restore", "old")
			l.run("up")
			l.ssh("efi", startMarker)
		}
		l.says(2, words("snapshot save running"), "halt it first")
		l.run(words("export ../running --unencrypted")...)
		l.checkKeptMarks("an upgrade", "built")
		l.setBootEntry("halted")
		l.run("halt")
		l.says(0, words("snapshot save new"), "lacks the UEFI variables of efi")
		l.run("snapshot", "restore", "new")
		l.run(words("export ../halted --unencrypted")...)

		l.destroy()
		l.run(words("up --from ../halted --unencrypted")...)
		l.run("up", "--no-provision")
		l.checkMarks("an export of the halted machine", "halted", "inactive")
	}))
}
