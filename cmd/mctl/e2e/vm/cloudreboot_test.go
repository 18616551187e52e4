//go:build realvm

package vm

import (
	"fmt"
	"regexp"
	"testing"
)

func newCloudLab(t *testing.T, rest string) *lab {
	needSoak(t)
	t.Parallel()
	return newLab(t, system, `
defaults: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 20m}
`+rest)
}

// The parts share one guest, because each boot takes a minute.
func TestACloudGuestComesBackFromWhatWasDoneToIt(t *testing.T) {
	lan := freeSubnet()
	l := newCloudLab(t, fmt.Sprintf(`
networks: {lan: {cidr: %s.0/24}}
machines:
  web:
    disk: 2GiB
    networks: [{name: lan, ip: %[1]s.10}]
    cloud_init: {bootcmd: [touch /run/booted], runcmd: ["echo ran >>/var/tmp/runs"]}
provision:
  - shell: sed -i 's|^\( *- \)%[1]s.10/24|&\n\1%[1]s.99/24|' /etc/netplan/*.yaml
`, lan))
	l.run("up")
	equal(t, "the modes of the public host keys", l.ssh("web", "stat -c %a /etc/ssh/*.pub | uniq"), "644")
	keys := l.ssh("web", "cat /etc/ssh/*.pub")

	l.part("its disk is full, and its network was edited", func(t *testing.T, l *lab) {
		l.says(1, []string{"exec", "--sudo", "--", "fallocate -l $(df -k --output=avail / | tail -1)k /big; cat /dev/zero >/rest; sync; false"}, "No space left")
		l.edit("2GiB", "3GiB")
		t.Log(l.says(0, words("reload")))
		contains(t, l.ssh("web", "df -BG --output=size /; ls /run/booted /big"), "3G", "/run/booted", "/big")
		contains(t, l.addresses("web"), lan+".10/24", lan+".99/24")
	})
	l.part("the machinefile changes its address", func(t *testing.T, l *lab) {
		l.edit(lan+".10}", lan+".20}")
		l.run("reload")
		equal(t, "the addresses", l.addresses("web"), lan+".20/24")
		equal(t, "what cloud-init does only once", l.ssh("web", "cat /var/tmp/runs /etc/ssh/*.pub"), "ran\n"+keys)
	})
	l.part("a bridge takes its first NIC, and another lease", func(t *testing.T, l *lab) {
		l.run("exec", "--sudo", "--", `set -- $(ip route show default)
			echo "network: {version: 2, ethernets: {$5: {}}, bridges: {br0: {interfaces: [$5], dhcp4: true, parameters: {stp: false}}}}" >/etc/netplan/60-bridge.yaml
			sed -i 's/dhcp4: true/dhcp4: false/' /etc/netplan/50-cloud-init.yaml`)
		said := l.says(3, words("reload"), "web did not become ready", "it has taken the address", "bridge")
		advised := regexp.MustCompile(`-o HostName=[\d.]+`).FindString(said)
		contains(t, l.run(words("ssh web -c hostname -- "+advised)...), "web")
	})
}

func TestTheWaitForACloudInitThatIsKilledEnds(t *testing.T) {
	l := newCloudLab(t, `machines: {web: {cloud_init: {runcmd: [pkill -KILL -x cloud-init]}}}`)
	l.says(3, words("up"), "web did not become ready", "cloud-init failed: it has died in its stage modules-final")
}
