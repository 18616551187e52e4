//go:build realvm

package vm

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// A family is a look-alike of the images that some publishers make.
type family struct {
	image string
	// traits is a command that fails unless the guest has what sets the family apart.
	traits string
	uefi   bool
	// more checks what only this family shows.
	more func(t *testing.T, l *lab)
}

func TestEachFamilyOfImagesLivesAWholeLife(t *testing.T) {
	needSoak(t)
	needDebian13(t)
	t.Parallel()
	for name, f := range map[string]family{
		"genericcloud": {image: "genericcloud.qcow2", traits: "! command -v rsync && test -f /boot/efi/EFI/BOOT/BOOTX64.EFI"},
		"lvm":          {image: "lvm.qcow2", traits: "! command -v rsync && findmnt -t xfs -S /dev/mapper/system-root && nmcli general status"},
		"doas":         {image: "doas.qcow2", traits: "! command -v sudo && ! command -v bash"},
		"uefi":         {image: "uefi.box", traits: "test -d /sys/firmware/efi", uefi: true},
		"seedless":     {image: "seedless.box", traits: "test ! -e /etc/ssh/sshd_config && findmnt -S /dev/vda5 && id debian", more: checkSharedKeyIsGone},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testFamily(t, f)
		})
	}
}

func testFamily(t *testing.T, f family) {
	// Another's network, whose DHCP server offers a way out.
	one, two, office := freeSubnet(), freeSubnet(), freeSubnet()
	theirs := "office-" + office
	writeFile(t, scratch+"/"+theirs, fmt.Sprintf(`<network><name>%s</name><forward/><bridge stp='off'/>
		<ip address='%s.1' prefix='24'><dhcp><range start='%[2]s.77' end='%[2]s.77'/></dhcp></ip></network>`, theirs, office))
	system.virsh(t, "net-create", scratch+"/"+theirs)
	t.Cleanup(func() { system.virsh(t, "net-destroy", theirs) })

	// A box keeps its own size unless it is given one.
	disk := map[bool]string{true: "disk: 20GiB"}[strings.HasSuffix(f.image, ".box")]
	l := newLab(t, member, fmt.Sprintf(`
networks: {one: {cidr: %s.0/24}, two: {cidr: %s.0/24}, office: {external: %s}}
machines:
  web:
    image: %s
    memory: 512MiB
    boot_timeout: 20m
    halt_timeout: 10m
    start: warm
    networks: [one]
    sync: {from: app, to: /srv/app, exclude: "*.log", delete: true}
    %s
provision:
  - shell: id -un >/etc/by-shell
  - ansible: {playbook: site.yml, become: true}
`, one, two, theirs, image(f.image), disk))
	l.write("app/hello", "one\n")
	l.write("app/host.log", "")
	l.write("site.yml", `[{hosts: all, gather_subset: [min], tasks: [{copy: {dest: /etc/by-play, content: "{{ ansible_facts.ssh_host_key_rsa_public_keytype }} {{ ansible_facts.ssh_host_key_ecdsa_public_keytype }}"}}]}]`)

	// The template is a cold boot of the image, so a warm start shows both.
	output := l.says(0, words("up"), "1 machine ready and provisioned")
	t.Log(output[strings.LastIndex(output, "1 machine ready"):])
	lacks(t, output, "warning", "WARNING", "booting web cold")
	l.ssh("web", f.traits)
	equal(t, "what the steps and the sync left", l.ssh("web", "cat /etc/by-shell /srv/app/*; cat /etc/by-play"), "root\none\nssh-rsa ecdsa-sha2-nistp256")
	if size, _ := strconv.Atoi(l.ssh("web", "df -BG --output=size / | tr -dc 0-9")); size < 19 {
		t.Errorf("the root has %d GiB, want about 20", size)
	}
	if f.more != nil {
		f.more(t, l)
	}

	l.part("sync", func(t *testing.T, l *lab) {
		l.ssh("web", "echo stray >/srv/app/stray; echo kept >/srv/app/guest.log")
		l.write("app/hello", "two\n")
		l.run("sync")
		equal(t, "the folder after a second sync", l.ssh("web", "cat /srv/app/*"), "kept\ntwo")
	})
	l.part("snapshot", func(_ *testing.T, l *lab) {
		halted := f.uefi && !onDebian13()
		if halted {
			l.says(2, words("snapshot save clean"), "UEFI", "halt it first")
			l.run("halt")
		}
		l.run("snapshot", "save", "clean")
		if halted {
			l.run("up")
		}
		l.run("exec", "--sudo", "--", "rm /etc/by-shell; sync")
		l.run("snapshot", "restore", "clean")
	})
	l.part("reload after a network edit", func(t *testing.T, l *lab) {
		l.edit("networks: [one]", "networks: [one, two, office]")
		l.run("reload")
		equal(t, "the file after a restore", l.ssh("web", "cat /etc/by-shell"), "root")
		equal(t, "the NICs after a reload", l.addresses("web"), fmt.Sprintf("%s.11/24 %s.11/24 %s.77/24", one, two, office))
		eventually(t, "the second way out has a high metric", func() bool {
			return strings.Contains(l.ssh("web", "ip -4 route show default via "+office+".1"), "metric 2000")
		})
	})
}

func checkSharedKeyIsGone(t *testing.T, l *lab) {
	sh(t, "tar", "-C", l.dir, "-xf", image("seedless.box"), "vagrant_private_key")
	sh(t, "chown", l.user, l.path("vagrant_private_key"))
	l.write("config", strings.Replace(l.run("ssh-config"), l.status()["web"].SSH.Key, l.path("vagrant_private_key"), 1))
	for _, user := range []string{"vagrant", "debian", "root"} {
		contains(t, l.startProgram(l.program("ssh", "-F", "config", "-l", user, "web", "true")).exits(255).output(), "Permission denied")
	}
	// cloud-init did give that user the key.
	l.ssh("web", "sudo test -f ~debian/.ssh/authorized_keys")
}
