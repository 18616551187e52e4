//go:build realvm

package vm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// arm64Machine is the settings of a lean arm64 guest, for a machinefile's braces.
func arm64Machine() string {
	return "arch: arm64, boot_timeout: 20m, image: " + image("lean-arm64.box")
}

// withoutARM64Script takes the firmware and then the emulator from a host of its own.
const withoutARM64Script = `
try() {
	mctl doctor --json >"$1.doctor"
	mctl up 2>"$1.up"
}
mount -t tmpfs tmpfs /usr/share/qemu/firmware && try firmware
mount --bind /dev/null "$(command -v qemu-system-aarch64)" && try QEMU
true`

func TestTheDoctorAndUpNameThePackagesForAnARM64Machine(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {web: {arch: arm64}}\n")
	found := findings(t, l.run("doctor", "--json"))
	l.startProgram(l.program(sh(t, "realpath", "../../../../hack/rig"), "sh", "-c", withoutARM64Script)).exits(0)
	for lack, fix := range map[string]string{"firmware": "apt install qemu-efi-aarch64", "QEMU": "apt install qemu-system-arm"} {
		check := lack + " for arm64"
		equal(t, check, found[check].Status, "ok")
		missing := findings(t, l.read(lack+".doctor"))[check]
		equal(t, "the lack of "+check, missing.Status+": "+missing.Fix, "problem: "+fix)
		contains(t, l.read(lack+".up"), check, fix)
	}
}

func TestAnARM64MachineBootsAndAnImageOfAnotherArchitectureIsRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t, system, lean+"machines: {arm: {"+arm64Machine()+"}, pc: {arch: arm64, autostart: false}}\n")
	l.says(2, words("up pc"), "pc: lean.box boots only on amd64, and the machine is arm64")
	l.says(0, words("up"), "emulating arm64 for 1 machine")
	equal(t, "its architecture", l.ssh("arm", "uname -m"), "aarch64")

	l.edit("arm: {arch: arm64, ", "arm: {")
	contains(t, l.run("status"), "arch: arm64 -> amd64 (up --recreate)")
	l.says(2, words("up --recreate -f arm"), "arm: lean-arm64.box boots only on arm64, and the machine is amd64")
}

const recordArchitecture = `
- hosts: all
  gather_subset: "!all,!min,platform"
  tasks:
    - copy: {dest: architecture, content: "{{ ansible_architecture }} {{ 1000000 | random }}"}
    - command: cp architecture /dev/shm/
`

func TestALabOfTwoArchitecturesIsProvisionedSavedAndRestored(t *testing.T) {
	eachBackend(t, nil, anyOf(system, unprivileged), keepingItsSubnets(func(t *testing.T, b backend) {
		l := newLab(t, b, `
defaults: {image: ./boxes.json, memory: 256MiB, boot_timeout: 20m, networks: [lan]}
networks: {lan: {mode: private}}
machines: {arm: {arch: arm64}, pc: {arch: amd64}}
provision: [{name: site, ansible: {playbook: site.yml}, cache: true}]
`).withOwnCache()
		l.write("boxes.json", fmt.Sprintf(`{"versions": [{"version": "1", "providers": [
			{"name": "libvirt", "architecture": "amd64", "url": %q}, {"name": "libvirt", "architecture": "arm64", "url": %q}]}]}`,
			"file://"+image("lean.box"), "file://"+image("lean-arm64.box")))
		l.write("site.yml", recordArchitecture)
		l.run("up")
		facts := "cat /dev/shm/architecture" // which only a machine with its memory has
		built := map[string]string{"arm": l.ssh("arm", facts), "pc": l.ssh("pc", facts)}
		contains(t, built["arm"], "aarch64 ")
		contains(t, built["pc"], "x86_64 ")
		isAsBuilt := func(when string) {
			t.Helper()
			status := l.status()
			for name, peer := range map[string]string{"arm": "pc", "pc": "arm"} {
				equal(t, name+" "+when, l.ssh(name, "ping -c1 -w30 -s8000 "+status[peer].Networks["lan"]+" >/dev/null && "+facts), built[name])
			}
		}
		isAsBuilt("after the build")

		l.says(0, words("up --recreate -f"), "cache hit")
		isAsBuilt("from the cache")

		if !onDebian13() { // libvirt 9.0 takes no snapshot of a UEFI machine that runs
			l.run("halt", "arm")
			facts = "cat architecture"
		}
		l.run("snapshot", "save", "built")
		l.run("up")
		l.run("exec", "--", "rm", "-f", "architecture", "/dev/shm/architecture")
		l.run("snapshot", "restore", "built")
		l.run("up")
		isAsBuilt("from the snapshot")
	}))
}

func TestAnARM64MachineIsClonedExportedAndPackaged(t *testing.T) {
	eachBackend(t, nil, []backend{unprivileged}, func(t *testing.T, b backend) {
		l := newLab(t, b, lean+"machines: {arm: {"+arm64Machine()+", start: warm}}\n").withOwnCache()
		l.says(0, words("up"), "template/arm: saved")
		const facts = "uname -m; cat mark /proc/sys/kernel/random/boot_id"
		was := l.ssh("arm", "echo kept >mark; "+facts)
		contains(t, was, "aarch64\nkept\n")

		l.run("export", "--unencrypted", "./export")
		l.destroy()
		l.edit("arch: arm64", "arch: amd64")
		l.says(2, words("up --unencrypted --from ./export"), "arch is arm64 in the export, and amd64 in the machinefile")
		l.edit("arch: amd64", "arch: arm64")
		l.run("up", "--unencrypted", "--from", "./export")
		equal(t, "the guest from the export", l.ssh("arm", facts), was)

		l.run("package", "arm", "-o", "own.box")
		contains(t, sh(t, "tar", "-xOf", l.path("own.box"), "metadata.json"), `"architecture":"arm64"`)
		l.run("image", "push", "own.box", "./pushed")
		l.edit(image("lean-arm64.box")+", start: warm", "./pushed")
		l.run("up", "--recreate", "-f")
		contains(t, l.ssh("arm", facts), "aarch64\nkept\n")
	})
}

func TestTheCatalogGivesAnARM64MachineItsCloudImage(t *testing.T) {
	eachBackend(t, nil, anyOf(unprivileged, system), func(t *testing.T, b backend) {
		l := newLab(t, b, `
networks: {lan: {}}
machines:
  arm: {image: debian/12, arch: arm64, memory: 384MiB, boot_timeout: 20m, disk: 3GiB, disks: [{size: 8MiB, bus: scsi}], networks: [{name: lan, interface: lan0}]}
`)
		outside := filepath.Dir(l.dir)
		sh(t, "sh", "-ec", `mkdir -p "$1"; cd "$1"; ln -s "$2" "$3"; sha512sum "$3" >SHA512SUMS`, "sh",
			outside+"/mirror/cloud.debian.org/images/cloud/bookworm/latest", image("cloud-arm64.qcow2"), "debian-12-genericcloud-arm64.qcow2")
		mirror := httptest.NewServer(http.FileServer(http.Dir(outside + "/mirror")))
		defer mirror.Close()
		l.env = append(l.env, "MCTL_IMAGE_MIRROR="+mirror.URL, "MCTL_HOME="+outside+"/home")
		l.run("up")
		contains(t, l.ssh("arm", "uname -m; id -un; df -BG --output=size /; cat /sys/bus/scsi/devices/*/model; ip -o -4 address show lan0"),
			"aarch64\nmctl\n", "3G\nQEMU HARDDISK", l.status()["arm"].Networks["lan"]+"/")
	})
}

// arm64Namespace makes a user namespace in which qemu-user runs arm64 programs, and waits in it as
// the same user. The handler is that namespace's own, which takes Linux 6.7.
const arm64Namespace = `mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
printf %s ':arm64:M:18:\xb7\x00::/usr/bin/qemu-aarch64:' >/proc/sys/fs/binfmt_misc/register
exec unshare --map-user="$1" --map-group="$1" sh -c 'echo ready; exec sleep infinity'`

func TestTheARM64BuildOfMctlRunsALab(t *testing.T) {
	needSoak(t)
	if onDebian13() {
		t.Skip("only Debian 12 has qemu-user")
	}
	eachBackend(t, nil, anyOf(unprivileged, system), func(t *testing.T, b backend) {
		onOwnHost(t, func() {
			program := filepath.Join(scratch, "arm64", "mctl")
			sh(t, "env", "GOARCH=arm64", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", program, "mctl/cmd/mctl")
			l := newLab(t, b, lean+"machines: {web: {}}\nprovision: [{ansible: {playbook: site.yml}}]\n")
			l.write("site.yml", recordArchitecture)
			id := map[backend]int{unprivileged: userID}[b]
			namespace := l.startProgram(l.program("unshare", "--map-root-user", "--mount", "sh", "-ec", arm64Namespace, "sh", strconv.Itoa(id)))
			eventually(t, "the namespace is made", func() bool { return namespace.output() != "" })
			equal(t, "what making the namespace printed", namespace.output(), "ready\n")
			run := func(args ...string) string {
				t.Helper()
				enter := []string{"--user", "--preserve-credentials", "--target", strconv.Itoa(namespace.Process.Pid), program}
				return l.startProgram(l.program("nsenter", append(enter, args...)...)).exits(0).stdout.String()
			}

			contains(t, run("version"), "linux/arm64")
			run("up")
			contains(t, run("ssh", "web", "-c", "cat architecture"), "x86_64 ")
			labID, _ := l.identity()
			helpers, _ := exec.Command("pgrep", "--full", "^/usr/bin/qemu-aarch64 "+program).Output()
			equal(t, "whether it runs as its own helper", strings.TrimSpace(string(helpers)) != "", b == unprivileged)
			run("destroy", "-f")
			l.checkGone(labID)
			checkEnded(t, program)
		})
	})
}
