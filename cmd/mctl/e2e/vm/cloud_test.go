//go:build realvm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

func TestACloudImageGetsItsIdentityNICsAndTheUsersCloudInit(t *testing.T) {
	eachBackend(t, []backend{system}, anyOf(unprivileged, remote), keepingItsSubnets(func(t *testing.T, b backend) {
		one, two, three := freeSubnet(), freeSubnet(), freeSubnet()
		l := newLab(t, b, fmt.Sprintf(`
networks: {one: {cidr: %s.0/24}, two: {cidr: %s.0/24}, three: {cidr: %s.0/24}}
machines:
  no:
    image: ${env:CLOUD}
    memory: 384MiB
    boot_timeout: 20m
    firmware: uefi
    disk: 9GiB
    networks: [{name: three, ip: %[3]s.3}, {name: one, ip: %[1]s.4, mac: "52:54:00:12:34:57"}]
    cloud_init:
      bootcmd: ["touch /run/users-bootcmd"]
      write_files: [{path: /etc/answer, content: "no", permissions: "0640"}]
      # Installing a package on Enterprise Linux closes this folder.
      runcmd: ["chmod 700 /run/cloud-init; sleep 5; touch /var/tmp/late"]
`, one, two, three)).withOwnCache()
		l.says(0, words("up"), "waiting for")
		contains(t, l.ssh("no", "hostname; id -un; getent hosts no; ls -d /var/tmp/late /run/users-bootcmd /sys/firmware/efi; sudo cat /etc/answer; stat -c ' %a' /etc/answer; df -BG --output=size /"),
			"no\nmctl\n"+three+".3", "\n/var/tmp/late\n", "\n/run/users-bootcmd\n", "\n/sys/firmware/efi\n", "no 640", "9G")
		uuid := strings.ReplaceAll(l.virsh(t, "domuuid", l.domain("no")), "-", "")
		pinned := strings.TrimSpace(strings.TrimPrefix(l.read(".mctl/machines/no/known_hosts"), "* "))
		equal(t, "the machine id and the pinned key", l.ssh("no", "sudo cat /etc/machine-id /etc/ssh/*ed25519_key.pub"), uuid+"\n"+pinned)
		// A key that the image came with has its name as a comment.
		equal(t, "the other host keys", l.ssh("no", "sudo cut -d' ' -f1,3 /etc/ssh/*sa_key.pub"), "ecdsa-sha2-nistp256\nssh-rsa")
		equal(t, "the modes of the host keys", l.ssh("no", "stat -c '%a %U:%G' /etc/ssh/*_key /etc/ssh/*_key.pub | uniq"), "600 root:root\n644 root:root")
		equal(t, "the NICs", l.addresses("no"), fmt.Sprintf("%s.3/24 %s.4/24", three, one))
		lacks(t, l.run("logs"), "Invalid cloud-config")

		if b == system {
			l.checkAppArmorAllowsVariables("no")
		}
		l.write("boot-entry", bootEntry)
		l.run("cp", "boot-entry", "no:/var/tmp/boot-entry")
		l.ssh("no", "sudo sh -e /var/tmp/boot-entry exported; sudo systemd-run -q --unit marker sleep 1d")
		l.run(words("export ../export --unencrypted")...)
		l.destroy()
		lacks(t, l.says(0, words("up --from ../export --unencrypted")), "warning")
		equal(t, "a boot entry and a process after an export", l.ssh("no", "sudo sh -e /var/tmp/boot-entry; systemctl is-active marker"), "exported\nactive")
		if !soakingLong() { // the families' cloud images gain NICs too
			return
		}

		l.edit(`57"}]`, fmt.Sprintf(`57"}, {name: two, ip: %s.5}]`, two))
		l.run("reload")
		equal(t, "the NICs after a reload", l.addresses("no"), fmt.Sprintf("%s.3/24 %s.4/24 %s.5/24", three, one, two))
	}))
}

func TestAVirtiofsFolderIsSharedAndSurvivesAReboot(t *testing.T) {
	needSoak(t)
	t.Parallel()
	l := newLab(t, system, lean+`machines: {web: {sync: {from: "my app", to: "/srv/my 1 app", type: virtiofs}}}`)
	l.write("my app/hello", "from the host\n")
	l.says(2, words("up --uri qemu:///session"), "virtiofs needs the system daemon")
	l.run("up")
	equal(t, "the host's file", l.ssh("web", "cat '/srv/my 1 app/hello'"), "from the host")
	l.reboot("web")
	l.ssh("web", "echo from the guest | sudo tee '/srv/my 1 app/reply'")
	equal(t, "the guest's file", l.read("my app/reply"), "from the guest\n")
	l.says(2, words("suspend"), "web cannot be suspended", "virtiofs")
	l.says(2, words("snapshot save one"), "web cannot be saved", "virtiofs")
}
