package guest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"mctl/pkg/ssh"
)

// These tests run the guest's scripts on this host, for systems of which there is no image.

// A scratchRoot stands in for a guest's /etc, /run, /var, /sys and programs.
type scratchRoot struct {
	t   *testing.T
	dir string
}

func newScratchRoot(t *testing.T) scratchRoot {
	dir := must(os.MkdirTemp("", "root"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(0, os.Chmod(dir, 0o755))
	return scratchRoot{t, dir}
}

func (r scratchRoot) write(path, content string) {
	must(0, os.MkdirAll(filepath.Dir(r.dir+path), 0o755))
	// A process that another test forks now would keep the file from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(0, os.WriteFile(r.dir+path, []byte(content), 0o755))
}

func (r scratchRoot) read(path string) string {
	data, _ := os.ReadFile(r.dir + path)
	return string(data)
}

// stub makes a program that notes its arguments in /calls, and then runs body.
func (r scratchRoot) stub(name, body string) {
	r.write("/bin/"+name, "#!/bin/sh\necho "+name+` "$@" >>`+r.dir+"/calls\n"+body+"\n")
}

func (r scratchRoot) command(texts ...string) *exec.Cmd {
	text := regexp.MustCompile(`/(usr/etc|usr/libexec|usr/local|etc|run|var|sys)/`).ReplaceAllString(script(texts...), r.dir+"$0")
	shell := exec.Command("dash", "-s")
	shell.Stdin, shell.Env = strings.NewReader(text), []string{"PATH=" + r.dir + "/bin:/usr/bin:/bin"}
	return shell
}

func (r scratchRoot) run(shell *exec.Cmd) string {
	r.t.Helper()
	out, err := shell.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestTheSharedKeyLeavesEveryAccountOnASystemAsOldAsCentOS7(t *testing.T) {
	r, g, shared := newScratchRoot(t), newGuest(), must(ssh.NewKeyPair())
	g.Record.User, g.SharedKeys = must(user.Current()).Username, []ssh.Signer{shared.Signer()}
	const own, alsoInBox = "ssh-ed25519 AAAAown admin\n", "ssh-rsa AAAAbox builder\n"
	homes := map[string]string{"login": "vagrant", "root": "root", "debian": "debian", "admin": "admin"}
	var passwd string
	for account, home := range homes {
		passwd += account + ":x:1:1::" + r.dir + "/" + home + ":/bin/sh\n"
		r.write("/"+home+"/.ssh/authorized_keys", "no-pty "+shared.Public()+"\n"+alsoInBox+"ssh-rsa AAAAvagrant vagrant insecure public key")
	}
	r.write("/admin/.ssh/authorized_keys", own+alsoInBox)
	r.write("/etc/passwd", passwd)
	r.write("/etc/ssh/ssh_host_rsa_key", "baked in")
	r.write("/run/systemd/system/x", "")
	r.stub("systemctl", `[ "$1" = reload-or-try-restart ]`)

	for range 2 {
		r.run(r.command("LOGIN_HOME="+r.dir+"/vagrant\n", must(g.keys()).text()))
		for home, want := range map[string]string{"vagrant": g.Keys.Client.Public() + "\n", "root": "", "debian": alsoInBox, "admin": own + alsoInBox} {
			equal(t, r.read("/"+home+"/.ssh/authorized_keys"), want)
		}
		for _, kind := range []string{"ed25519", "rsa", "ecdsa"} {
			path := "/etc/ssh/ssh_host_" + kind + "_key"
			equal(t, must(ssh.ReadKeyPair(r.dir+path)).Public()+"\n", r.read(path+".pub"))
			equal(t, must(os.Stat(r.dir+path)).Mode(), 0o600)
		}
	}
}

func (r scratchRoot) withNICs() {
	for device, mac := range map[string]string{"eth1": "m1", "eth2": "m2"} {
		r.write("/sys/class/net/"+device+"/device", "")
		r.write("/sys/class/net/"+device+"/address", mac+"\n")
	}
	r.stub("systemctl", "false")
}

func TestWickedGetsAFileForEachNICAndLosesThatOfOneThatIsGone(t *testing.T) {
	r := newScratchRoot(t)
	r.withNICs()
	r.stub("wicked", "")
	r.write("/etc/sysconfig/network/ifcfg-eth0", "theirs")
	r.run(r.command(newPart("nics", "NICS", "m1=10.1.0.5/24 m2=dhcp").text()))
	equal(t, r.read("/etc/sysconfig/network/ifcfg-eth1"), "# written by mctl\nSTARTMODE=auto\nBOOTPROTO=static\nIPADDR=10.1.0.5/24\n")
	equal(t, strings.Contains(r.read("/etc/sysconfig/network/ifcfg-eth2"), "BOOTPROTO=dhcp4"), true)
	equal(t, strings.HasSuffix(r.read("/calls"), "wicked ifup eth1\nwicked ifup eth2\n"), true)

	r.run(r.command(newPart("nics", "NICS", "m1=10.1.0.6/24").text()))
	equal(t, []string{r.read("/etc/sysconfig/network/ifcfg-eth0"), r.read("/etc/sysconfig/network/ifcfg-eth2")}, []string{"theirs", ""})
}

func TestABoxWithoutANetworkManagerRunsItsDHCPClient(t *testing.T) {
	r := newScratchRoot(t)
	r.withNICs()
	r.stub("ip", "")
	r.stub("dhcpcd", "")
	r.run(r.command(newPart("nics", "NICS", "m2=dhcp").text()))
	equal(t, strings.HasSuffix(r.read("/calls"), "ip link set eth2 up\ndhcpcd --background --metric 2000 eth2\n"), true)
}

func TestNetworkdGetsTheMetricThatCloudInitDrops(t *testing.T) {
	r := newScratchRoot(t)
	r.withNICs()
	r.stub("systemctl", "")
	r.write("/etc/systemd/network/10-cloud-init-eth1.network", "[Match]\nMACAddress=m1\n")
	r.write("/etc/systemd/network/10-cloud-init-eth2.network", "[Match]\nMACAddress=m2\n")
	r.run(r.command(newPart("metrics", "LEASED", "m2").text()))
	equal(t, r.read("/etc/systemd/network/10-cloud-init-eth1.network.d/mctl.conf"), "")
	equal(t, r.read("/etc/systemd/network/10-cloud-init-eth2.network.d/mctl.conf"), "[DHCPv4]\nRouteMetric=2000\n")
}

func TestTheProbeSeesPastAClosedFolderOfCloudInitOrSaysThatItCannot(t *testing.T) {
	r := newScratchRoot(t)
	probe := func() facts {
		shell := r.command(newPart("probe", "WAIT", "", "ADDRESSES", "", "CLOCK", "").text())
		if os.Geteuid() == 0 { // to whom no folder is closed
			shell.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		return parseFacts(r.run(shell))
	}
	shut := func(folder string) {
		must(0, os.Chmod(r.dir+folder, 0))
		t.Cleanup(func() { _ = os.Chmod(r.dir+folder, 0o755) })
	}
	r.write("/run/cloud-init/enabled", "")
	r.write("/var/lib/cloud/data/status.json", "")
	shut("/run/cloud-init")
	equal(t, probe().busy, "cloud-init")
	r.write("/var/lib/cloud/data/result.json", `{"v1": {"errors": ["no package"]}}`)
	equal(t, probe().cloudInitErrors(), []string{"no package"})
	shut("/var/lib/cloud/data")
	equal(t, probe().unreadable, true)
}

func TestTheProbeTellsACloudInitThatHasDiedFromOneThatIsTurnedOffOrYetToRun(t *testing.T) {
	if testing.Short() {
		t.Skip("the probe looks only every few seconds")
	}
	for name, c := range map[string]struct {
		systemctl string
		died      bool
	}{
		"its last stage has failed":   {`[ "$1" != is-enabled ] || echo enabled`, true},
		"its main process has failed": {`[ "$1" != list-jobs ] || echo 7 cloud-final.service start running`, true},
		"it is turned off":            {`[ "$1" != is-enabled ] || echo disabled`, false},
		"its last stage is to come":   {`echo 7 cloud-final.service start waiting; [ "$1" = list-jobs ] || { (sleep 1; : >"$RESULT") >/dev/null & false; }`, false},
		"the guest is rebooting":      {`echo 9 shutdown.target start waiting; (sleep 1; : >"$RESULT") >/dev/null &`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newScratchRoot(t)
			r.write("/run/cloud-init/enabled", "")
			r.write("/run/systemd/system/x", "")
			r.stub("systemctl", "RESULT="+r.dir+"/run/cloud-init/result.json\n"+c.systemctl)
			// The host may run a cloud-init of its own.
			r.write("/proc/1/comm", "systemd\n")
			probe := strings.ReplaceAll(newPart("probe", "WAIT", "yes").text(), "/proc/", r.dir+"/proc/")
			equal(t, parseFacts(r.run(r.command(probe))).cloudInitDied, c.died)
		})
	}
}

func TestANewInstanceIDInheritsWhatCloudInitHasDoneForThatMachineOnly(t *testing.T) {
	r := newScratchRoot(t)
	for _, marker := range []string{"id/sem/config_ssh", "id-1/sem/config_runcmd", "id-2/sem/consume_data", "id-1/sem/consume_data", "other-1/sem/config_users"} {
		r.write("/var/lib/cloud/instances/"+marker, "")
	}
	must(0, os.Symlink("instances/id-2", r.dir+"/var/lib/cloud/instance"))
	for range 2 {
		r.run(r.command(newPart("once", "IDENTITY", "id").text()))
		equal(t, must(fs.Glob(os.DirFS(r.dir+"/var/lib/cloud/instance/sem"), "*")), []string{"config_runcmd", "config_ssh", "consume_data"})
	}
}

func TestHostKeysGetTheGroupSSHKeysOnlyWhereTheSystemsOwnHaveIt(t *testing.T) {
	for generator, want := range map[string]fs.FileMode{"chmod 600 $KEY": 0o600, "/usr/bin/chgrp ssh_keys $KEY": 0o640} {
		r := newScratchRoot(t)
		r.write("/usr/libexec/openssh/sshd-keygen", generator)
		r.stub("chgrp", "")
		const key = "/etc/ssh/ssh_host_rsa_key"
		for _, file := range []string{key, key + ".pub"} {
			r.write(file, "")
			must(0, os.Chmod(r.dir+file, 0o600))
		}
		r.run(r.command(newPart("keymodes").text()))
		equal(t, []fs.FileMode{must(os.Stat(r.dir + key)).Mode(), must(os.Stat(r.dir + key + ".pub")).Mode()}, []fs.FileMode{want, 0o644})
	}
}

func TestAMountPointBelongsToTheOwnerOfTheFolderThatItIsMadeIn(t *testing.T) {
	r := newScratchRoot(t)
	r.write("/etc/fstab", "")
	r.write("/var/home/.profile", "")
	r.stub("mount", "")
	r.stub("chown", "")
	r.run(r.command(newPart("mounts", "FSTAB", `tag /var/home/my\040src/app virtiofs nofail 0 0`).text()))
	calls := fmt.Sprintf("chown %d:%d %s\nchown %[1]d:%[2]d %[3]s/app\n", os.Getuid(), os.Getgid(), r.dir+"/var/home/my src")
	equal(t, r.read("/calls"), calls+"mount -t virtiofs tag "+r.dir+"/var/home/my src/app\n")
}

func TestABoxAsksForDHCPOnTheNICInTheLowestSlotWhateverItsName(t *testing.T) {
	r := newScratchRoot(t)
	r.stub("udevadm", "")
	r.stub("netplan", "")
	r.write("/sys/class/net/lo/address", "")
	for name, slot := range map[string]string{"ens10": "0a", "ens4": "04"} {
		device := "/sys/devices/pci0000:00/0000:00:" + slot + ".0/virtio/net/" + name
		r.write(device+"/device", "")
		must(0, os.Symlink(r.dir+device, r.dir+"/sys/class/net/"+name))
	}
	// It is packaged while its first NIC is ens3.
	r.write("/sys/class/net/ens3/device", "")
	r.write("/sys/class/net/ens3/address", "m0\n")
	for _, folder := range []string{"/etc/netplan", "/etc/systemd/system", "/run/systemd/system", "/usr/local/sbin"} {
		r.write(folder+"/x", "")
	}
	r.write("/etc/passwd", "vagrant:x:1:1::"+r.dir+"/vagrant:/bin/sh\n")
	r.stub("id", "")
	r.stub("chown", "")
	g := newGuest()
	g.Record.MAC = "m0"
	r.run(r.command(g.boxPart("key").text()))
	must(0, os.RemoveAll(r.dir+"/sys/class/net/ens3"))

	_, start, _ := strings.Cut(r.read("/etc/systemd/system/sysinit.target.wants/follow-first-nic.service"), "ExecStart=")
	for range 2 {
		boot := exec.Command("sh", "-c", start)
		boot.Env = []string{"PATH=" + r.dir + "/bin:/usr/bin:/bin"}
		r.run(boot)
		equal(t, r.read("/etc/netplan/50-first-nic.yaml"), "network: {version: 2, ethernets: {ens4: {dhcp4: true, dhcp-identifier: mac}}}\n")
		equal(t, strings.Count(r.read("/calls"), "netplan generate"), 1)
	}
}

func TestRootsRightsComeFromSudoOrElseFromDoas(t *testing.T) {
	r := newScratchRoot(t)
	must(0, os.MkdirAll(r.dir+"/bin", 0o755))
	must(0, os.Symlink("/bin/sh", r.dir+"/bin/sh"))
	for _, program := range []string{"doas", "sudo"} {
		r.stub(program, "")
		shell := exec.Command("/bin/sh", "-c", AsRoot("mctl", `touch 'a b'`))
		shell.Env = []string{"PATH=" + r.dir + "/bin"}
		r.run(shell)
	}
	equal(t, r.read("/calls"), "doas -n touch a b\nsudo -n touch a b\n")
}
