//go:build realvm

package vm

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"
)

// These tests give a host the settings that other distributions, and other programs, come with.

func TestAMissingVirtiofsdIsNamedBeforeAnythingIsMade(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {web: {sync: {from: ., to: /srv, type: virtiofs}}}\n")
	without := func(command string) string {
		const script = `mount -t tmpfs tmpfs /usr/share/qemu/vhost-user && exec mctl "$1"`
		return l.startProgram(l.program("unshare", "--mount", "sh", "-c", script, "sh", command)).exits(1).output()
	}
	contains(t, without("doctor"), "problem  virtiofsd: ", "apt install virtiofsd")
	contains(t, without("up"), "virtiofs folders need virtiofsd", "apt install virtiofsd")
	equal(t, "the machine", l.states(), "not_created")
}

func TestAnAnsibleThatDoesNotFitACatalogImageIsNamed(t *testing.T) {
	t.Parallel()
	fits, unfit := "rocky/8", "debian/13" // with Debian 12's ansible-core 2.14
	if onDebian13() {
		fits, unfit = unfit, fits
	}
	l := newLab(t, system, fmt.Sprintf("machines: {a: {image: %s}, b: {image: %s}}\nprovision: [{ansible: {playbook: site.yml}}]\n", fits, unfit))
	l.write("site.yml", "[]")
	l.env = []string{"MCTL_IMAGE_MIRROR=none"} // so that up ends when it wants the image
	for command, status := range map[string]int{"doctor": 0, "up": 1} {
		lacks(t, l.says(status, words(command), "this Ansible does not fit "+unfit), "does not fit "+fits)
	}
}

func TestADNSServerOnEveryAddressIsNamed(t *testing.T) {
	t.Parallel()
	onOwnHost(t, func() {
		server, err := net.ListenPacket("udp4", ":53")
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		l := newBlankLab(t, system, "machines: {web: }\n")
		lacks(t, l.says(1, words("up"), "holds port 53 on every address"), "subnet is taken")
	})
}

func TestAFirewallThatDropsTheGuestsTrafficIsNamed(t *testing.T) {
	needDebian13(t)
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() {
		setBackend := func(name string) {
			stopDaemon(t)
			writeFile(t, "/etc/libvirt/network.conf", `firewall_backend = "`+name+`"`+"\n")
			startDaemon(t)
		}
		// That backend has tc fill in DHCP checksums for vhost-net. Not every kernel can, and the rig needs none.
		sh(t, "sh", "-c", `mount --bind /bin/true "$(command -v tc)"`)
		setBackend("nftables")
		// What ufw and Docker do to a host. libvirt's iptables rules go in front of such a policy.
		sh(t, "sh", "-ec", `mkdir -p /etc/ufw; mount -t tmpfs tmpfs /etc/ufw; echo ENABLED=yes >/etc/ufw/ufw.conf
			iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -P INPUT DROP
			ip link add docker0 type bridge`)
		l := newLab(t, system, strings.Replace(lean, "3m", "35s", 1)+"machines: {web: }\n")
		found := findings(t, l.run("doctor", "--json"))["firewall"]
		contains(t, found.Status+" "+found.Message+" "+found.Fix, "warning ", "ufw", "Docker", `firewall_backend = "iptables"`)
		l.says(3, words("up"), "still working after ", "web (waiting for SSH)", "The host's firewall may be at fault", "ufw")
		l.run("destroy", "-f")

		setBackend("iptables")
		equal(t, "the firewall", findings(t, l.run("doctor", "--json"))["firewall"].Status, "ok")
		l.edit("35s", "3m")
		l.run("up")
	})
}

func TestAHardLimitOnCoreFilesIsNamedAndItsRemedyWorks(t *testing.T) {
	needDebian13(t)
	t.Parallel()
	onOwnHost(t, func() {
		l := newPatientLab(t, unprivileged, "machines: {web: }\n")
		limited := func(command string) *process {
			return l.startProgram(l.program("sh", "-c", "ulimit -c 0; exec "+command))
		}
		found := findings(t, limited("mctl doctor --json").exits(1).stdout.String())["core limit"]
		contains(t, limited("mctl up").exits(3).output(), "cannot limit core file size", found.Fix)

		limited("sh -c " + shellescape.Quote(found.Fix)).exits(0)
		pid := strings.TrimSpace(readFile(t, home(userName)+"/.cache/libvirt/libvirtd.pid"))
		sh(t, "kill", pid)
		eventually(t, "the daemon has ended", func() bool { _, err := os.Stat("/proc/" + pid); return err != nil })
		limited("mctl doctor").exits(0)
		limited("mctl up").booting("web")
	})
}

// enterpriseFirmware leaves one UEFI firmware, as Enterprise Linux has it: only for q35, and in qcow2.
const enterpriseFirmware = `dir=/var/lib/libvirt/images
for part in CODE VARS; do qemu-img convert -f raw -O qcow2 /usr/share/OVMF/OVMF_${part}_4M.fd $dir/$part.qcow2; done
chmod 644 $dir/*.qcow2
mount -t tmpfs tmpfs /usr/share/qemu/firmware
cat >/usr/share/qemu/firmware/only.json <<END
{"description": "", "interface-types": ["uefi"], "features": ["acpi-s3"], "tags": [],
 "targets": [{"architecture": "x86_64", "machines": ["pc-q35-*"]}],
 "mapping": {"device": "flash", "executable": {"filename": "$dir/CODE.qcow2", "format": "qcow2"},
             "nvram-template": {"filename": "$dir/VARS.qcow2", "format": "qcow2"}}}
END`

func TestUEFIFirmwareThatIsOnlyForQ35BootsAGuestAndLetsItBeSaved(t *testing.T) {
	needDebian13(t)
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() {
		stopDaemon(t)
		sh(t, "sh", "-ec", enterpriseFirmware)
		startDaemon(t)
		l := newLab(t, system, `machines: {web: {image: "${env:LEAN_UEFI}", memory: 256MiB, boot_timeout: 20m, firmware: uefi}}`)
		equal(t, "the firmware", findings(t, l.run("doctor", "--json"))["firmware"].Status, "ok")
		lacks(t, l.says(0, words("up --warm"), "web: cloning"), "cold")
		contains(t, l.ssh("web", "cat /sys/class/dmi/id/product_name; ls -d /sys/firmware/efi; echo saved >/dev/shm/mark"), "Q35")
		l.run("snapshot", "save", "one")
		l.ssh("web", "rm /dev/shm/mark")
		l.run("snapshot", "restore", "one")
		equal(t, "the memory after a restore", l.ssh("web", "cat /dev/shm/mark"), "saved")
	})
}
