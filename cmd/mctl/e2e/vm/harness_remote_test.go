//go:build realvm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// The far host is a second rig, with its own libvirtd and an sshd. One veth pair
// joins it to this one. The client has no route to its guests, cannot see its
// files, and knows its address and key only through ~/.ssh/config.
const (
	farLink  = "far0"
	nearAddr = "198.51.100.1"
	farAddr  = "198.51.100.2"
)

var far struct {
	once sync.Once
	rig  *exec.Cmd
	init string // the pid, here, of the far host's first process
}

const farScript = `set -e
cp "$1"/far/* /run/
chmod 644 /run/authorized_keys
sed "s/^libvirt:.*/&,$2/; s/:,/:/" /etc/group >/run/group
mount --bind /run/group /etc/group
mount -t tmpfs tmpfs "$1"
mkdir -p /run/sshd "$1/$2"
exec /usr/sbin/sshd -D -f /dev/null -h /run/host_key -o AuthorizedKeysFile=/run/authorized_keys -o StrictModes=no -o PidFile=/run/sshd.pid -o MaxStartups=100`

func needFarHost(t *testing.T) {
	t.Helper()
	far.once.Do(func() {
		dir, dotSSH := filepath.Join(scratch, "far"), filepath.Join(home(userName), ".ssh")
		sh(t, "mkdir", "-m", "700", dir, dotSSH)
		sh(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", dir+"/host_key")
		sh(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", dotSSH+"/far_key")
		sh(t, "cp", dotSSH+"/far_key.pub", dir+"/authorized_keys")
		writeFile(t, dotSSH+"/known_hosts", farAddr+" "+readFile(t, dir+"/host_key.pub"))
		writeFile(t, dotSSH+"/config", fmt.Sprintf("Host far\n  HostName %s\n  IdentityFile ~/.ssh/far_key\n  IdentitiesOnly yes\n  BatchMode yes\n", farAddr))
		sh(t, "chown", "-R", userName, dotSSH)

		far.rig = exec.Command("../../../../hack/rig", "sh", "-c", farScript, "sh", scratch, userName)
		far.rig.Stderr = os.Stderr
		if err := far.rig.Start(); err != nil {
			t.Fatal(err)
		}
		pid := strconv.Itoa(far.rig.Process.Pid)
		child := func(parent string) string {
			out, _ := exec.Command("pgrep", "--parent", parent).Output()
			return strings.TrimSpace(string(out))
		}
		var first string
		eventually(t, "the far host's sshd listens", func() bool {
			first = child(child(pid))
			_, err := os.Stat("/proc/" + first + "/root/run/sshd.pid")
			return first != "" && err == nil
		})
		sh(t, "ip", "link", "add", farLink, "type", "veth", "peer", "name", "eth0", "netns", pid)
		sh(t, "ip", "address", "add", nearAddr+"/30", "dev", farLink)
		sh(t, "ip", "link", "set", farLink, "up")
		sh(t, "nsenter", "-t", first, "-n", "sh", "-c", "ip address add "+farAddr+"/30 dev eth0 && ip link set eth0 up")
		far.init = first
	})
	if far.init == "" {
		t.Fatal("the far host did not start")
	}
}

func onFarHost(t *testing.T, args ...string) string {
	t.Helper()
	return sh(t, append([]string{"nsenter", "-t", far.init, "-m", "-n", "-p"}, args...)...)
}

func stopFarHost() {
	if far.rig != nil && far.rig.Process != nil {
		_ = far.rig.Process.Signal(syscall.SIGTERM)
		_ = far.rig.Wait()
	}
}
