//go:build realvm

package vm

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// defineStrangers makes a domain and a running network of that name, as another program would.
func defineStrangers(t *testing.T, name string) {
	t.Helper()
	definition := filepath.Join(t.TempDir(), "definition.xml")
	writeFile(t, definition, fmt.Sprintf(`<domain type='qemu'><name>%s</name><memory>32768</memory><os><type>hvm</type></os></domain>`, name))
	system.virsh(t, "define", definition)
	writeFile(t, definition, fmt.Sprintf(`<network><name>%s</name><bridge stp='off'/></network>`, name))
	system.virsh(t, "net-create", definition)
}

func TestLabsThatStartTogetherShareOneUploadAndLeaveStrangersAlone(t *testing.T) {
	t.Parallel()
	onOwnHost(t, func() {
		const many = 100
		empty := holdings(t)
		proxy := newFaultyProxy(t, fault{procedure: procVolumeUpload, about: "mctl-base-", times: many, first: func() {}})
		labs := make([]*lab, 5)
		for i := range labs {
			labs[i] = newPatientLab(t, system, "networks: {a: {}}\nmachines: {web: {networks: a}}\n")
			labs[i].env = []string{"MCTL_URI=" + proxy.uri}
			if soaking() {
				labs[i].edit("blank.qcow2\n  memory: 32MiB", "${env:LEAN}\n  memory: 256MiB")
			}
		}
		finish := func(up *process) {
			if soaking() {
				up.exits(0)
			} else {
				up.booting("web")
			}
		}
		four, fifth := labs[:4], labs[4]
		var ups []*process
		for _, l := range four {
			ups = append(ups, l.start("up"))
		}
		for range number(t, "MCTL_CYCLES", 2, 2) {
			finish(fifth.start("up"))
			fifth.destroy()
		}
		bridges, subnets := map[string]bool{}, map[string]bool{}
		for i, l := range four {
			finish(ups[i])
			_, management := l.identity()
			for _, network := range []string{management, l.domain("a")} {
				_, bridge, _ := strings.Cut(l.virsh(t, "net-info", network), "Bridge:")
				bridges[bridge], subnets[strings.Fields(sh(t, "ip", "route", "show", "dev", strings.TrimSpace(bridge)))[0]] = true, true
			}
		}
		equal(t, "uploads of the base", many-proxy.unused(), 1)
		equal(t, "distinct bridges and subnets", [2]int{len(bridges), len(subnets)}, [2]int{8, 8})

		lookalike := four[0].domain("web2")
		defineStrangers(t, lookalike)
		volumes := []string{four[0].domain("web") + ".qcow2", "copy-of-" + four[0].domain("web") + "+root.qcow2"}
		for _, volume := range volumes {
			system.virsh(t, "vol-create-as", "default", volume, "1M")
		}
		describe := "dumpxml " + lookalike + "; net-dumpxml " + lookalike
		theirs := system.virsh(t, describe)
		four[0].run("halt", "-f")
		finish(four[0].start("up"))
		sh(t, "rm", "-r", four[1].dir)
		four[0].says(0, words("prune -f"), "removed lab")
		for _, l := range []*lab{four[0], four[2], four[3]} {
			l.says(0, words("destroy -f"), "1 machine destroyed")
		}
		equal(t, "the strangers", system.virsh(t, describe), theirs)
		system.virsh(t, "undefine", lookalike)
		system.virsh(t, "net-destroy", lookalike)
		for _, volume := range volumes {
			system.virsh(t, "vol-delete", "--pool", "default", volume)
		}
		checkHoldings(t, empty)
	})
}

func TestStrangersThatVanishDuringAListingAreSkipped(t *testing.T) {
	t.Parallel()
	const name = "fleeting"
	defineStrangers(t, name)
	remove := func(verb string) func() {
		return func() {
			if out, err := exec.Command("virsh", "-c", "qemu:///system", verb, name).CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", verb, err, out)
			}
		}
	}
	proxy := newFaultyProxy(t,
		fault{procedure: procDomainMetadata, about: name, times: 1, first: remove("undefine")},
		fault{procedure: procNetworkDescribe, about: name, times: 1, first: remove("net-destroy")})
	l := newPatientLab(t, system, "machines: {web: }\n")
	l.env = []string{"MCTL_URI=" + proxy.uri}
	lacks(t, l.start("up").booting("web").output(), name)
	equal(t, "strangers that did not vanish", proxy.unused(), 0)
}

func TestALabThatLosesTheRaceForASubnetToAnotherUserTriesAgain(t *testing.T) {
	t.Parallel()
	proxy := newFaultyProxy(t, fault{procedure: procNetworkCreate, code: errInternal, times: 1,
		message: "dnsmasq: failed to create listening socket for 192.168.161.1: Address already in use"})
	l := newPatientLab(t, system, "machines: {web: }\n")
	l.env = []string{"MCTL_URI=" + proxy.uri}
	l.start("up").booting("web")
	equal(t, "errors that were not injected", proxy.unused(), 0)
}
