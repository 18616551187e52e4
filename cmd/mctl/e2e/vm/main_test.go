//go:build realvm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// These tests drive the built binary against real libvirt, QEMU, sshd and
// Ansible. They run only inside hack/rig, whose mounts they are free to change.

const (
	// The unprivileged user, who exists only in the rig.
	userName = "mctltest"
	userID   = 45123
)

// scratch holds the binary, the images and the homes. Every user can read it.
var scratch string

func TestMain(m *testing.M) {
	if os.Getenv(observedVariable) != "" {
		os.Exit(runObserved())
	}
	if scratch = os.Getenv(scratchVariable); scratch != "" {
		os.Exit(m.Run()) // on a test's own host, which ends with this process
	}
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "setting up:", err)
		os.Exit(1)
	}
	status := m.Run()
	stopFarHost()
	_ = os.RemoveAll(scratch)
	os.Exit(status)
}

// racing reports whether the tests run under the race detector. The binary then does too.
func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func setUp() (err error) {
	if os.Getenv("MCTL_RIG") == "" {
		return fmt.Errorf("these tests need the rig: run `make test`, or `hack/rig go test -tags realvm ./cmd/mctl/e2e/vm`")
	}
	if scratch, err = os.MkdirTemp("", "vm"); err != nil {
		return err
	}
	for name, line := range map[string]string{
		"passwd": fmt.Sprintf("%s:*:%d:%[2]d::%s:/bin/sh\n", userName, userID, home(userName)),
		"group":  fmt.Sprintf("%s:x:%d:\n", userName, userID),
		"hosts":  "",
	} {
		known, err := os.ReadFile("/etc/" + name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(scratch, name), append(known, line...), 0o644); err != nil {
			return err
		}
	}
	for _, command := range [][]string{
		{"chmod", "755", scratch},
		{"mount", "--bind", filepath.Join(scratch, "passwd"), "/etc/passwd"},
		{"mount", "--bind", filepath.Join(scratch, "group"), "/etc/group"},
		{"mount", "--bind", filepath.Join(scratch, "hosts"), "/etc/hosts"},
		{"install", "-d", "-m", "700", home("root")},
		{"install", "-d", "-m", "700", "-o", userName, home(userName)},
		{"cp", "-rL", "--no-preserve=mode", "../../../../build/images", scratch},
		// Unpacking a box would take most of a minute with the race detector inside it.
		{"go", "build", fmt.Sprint("-race=", racing()), "-gcflags=github.com/klauspost/compress/...=-race=false", "-buildvcs=false", "-o", filepath.Join(scratch, "bin", "mctl"), "mctl/cmd/mctl"},
	} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, out)
		}
	}
	return nil
}

func home(user string) string { return filepath.Join(scratch, user) }

// image returns the path of one of the images that `make images` builds.
func image(name string) string { return filepath.Join(scratch, "images", name) }

// A backend is a way of running mctl: as whom, and against which libvirt.
type backend struct {
	name string
	user string
	uri  string // empty: mctl chooses
}

var (
	system   = backend{"system", "root", ""}
	rootless = backend{"rootless-as-root", "root", "qemu:///session"}
	// The user may not open the system daemon, so mctl starts one of its own.
	unprivileged = backend{"rootless-as-user", userName, ""}
	// The same user, with the group libvirt.
	member = backend{"system-as-user", userName, ""}
	remote = backend{"remote", userName, "qemu+ssh://far/system"}
)

// soaking reports whether there is time for more than `make test` has.
func soaking() bool { return os.Getenv("MCTL_SOAK") != "" }

// soakingLong reports whether there is time to repeat a check on every backend and image that it applies to.
func soakingLong() bool { return os.Getenv("MCTL_SOAK") == "long" }

// anyOf is for a test in which the backend plays a small part. Only a long soak needs more than the first.
func anyOf(backends ...backend) []backend {
	if soakingLong() {
		return backends
	}
	return backends[:1]
}

// eachBackend runs a test on the first backends in `make test`. `make soak` runs it on the others, if there are any.
func eachBackend(t *testing.T, backends, inSoak []backend, test func(*testing.T, backend)) {
	t.Parallel()
	switch {
	case soakingLong():
		backends = append(backends, inSoak...)
	case soaking() && len(inSoak) > 0:
		backends = inSoak
	}
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

// command returns a process that runs as the backend's user.
func (b backend) command(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Dir = "/"
	command.Env = []string{
		"PATH=" + filepath.Join(scratch, "bin") + ":/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin",
		"HOME=" + home(b.user), "LANG=C.UTF-8", "MCTL_URI=" + b.uri,
		"MCTL_RUNTIME_DIR=" + filepath.Join(home(b.user), "run"),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"LEAN=" + image("lean.box"), "LEAN_UEFI=" + image("lean-uefi.box"), "CLOUD=" + image("cloud.qcow2"),
	}
	command.SysProcAttr = &syscall.SysProcAttr{}
	if b.user != "root" {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: userID, Gid: userID}
	}
	if b == member {
		command.SysProcAttr.Credential.Groups = []uint32{libvirtGroup()}
	}
	return command
}

var libvirtGroup = sync.OnceValue(func() uint32 {
	group, err := user.LookupGroup("libvirt")
	if err != nil {
		panic(err)
	}
	id, _ := strconv.ParseUint(group.Gid, 10, 32)
	return uint32(id)
})

// onDebian13 reports whether the rig is its second host, with libvirt 11.3 and QEMU 10.
func onDebian13() bool { return os.Getenv("MCTL_RIG_HOST") == "trixie" }

// needDebian13 is for what only that host's programs show, or what is too slow to run on both.
func needDebian13(t *testing.T) {
	t.Helper()
	if !onDebian13() {
		t.Skip("runs with MCTL_RIG_HOST=trixie")
	}
}

// virsh runs virsh against the backend's daemon, and fails the test if it does.
func (b backend) virsh(t *testing.T, args ...string) string {
	t.Helper()
	socket := "/run/libvirt/libvirt-sock"
	kind := "system"
	switch b {
	case rootless, unprivileged:
		kind, socket = "session", filepath.Join(home(b.user), ".cache/libvirt/libvirt-sock")
	case remote:
		return onFarHost(t, append([]string{"virsh", "-q", "-c", "qemu:///system"}, args...)...)
	}
	return sh(t, append([]string{"virsh", "-q", "-c", "qemu+unix:///" + kind + "?socket=" + socket}, args...)...)
}

// sh runs a program as root, and fails the test if it does.
func sh(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}
