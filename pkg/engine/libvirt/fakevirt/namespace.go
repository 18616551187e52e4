package fakevirt

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// isolate makes the daemon's network namespace, in which every private address
// is loopback, and returns the one listener that serves all its guests.
func (d *Daemon) isolate() (guests net.Listener, err error) {
	err = onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace: %w: run the tests with `hack/rig --no-daemon go test`", err)
		}
		if d.namespace, err = os.Open(threadNamespace); err != nil {
			return err
		}
		// Routes of the local table are not among those that mctl keeps clear of.
		ip := exec.Command("ip", "-batch", "-")
		ip.Stdin = strings.NewReader("link set lo up\nroute add local 10.0.0.0/8 dev lo\nroute add local 172.16.0.0/12 dev lo\nroute add local 192.168.0.0/16 dev lo\n")
		if out, err := ip.CombinedOutput(); err != nil {
			return fmt.Errorf("ip: %w: %s", err, out)
		}
		guests, err = net.Listen("tcp4", ":22")
		return err
	})
	return guests, err
}

const threadNamespace = "/proc/thread-self/ns/net"

// onOwnThread runs work on a thread that nothing else uses meanwhile, and puts
// that back into its namespace afterwards.
func onOwnThread(work func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return work()
}

// Beside runs work on one thread in the guests' namespace. The processes that
// it starts can reach them.
func (d *Daemon) Beside(work func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(d.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return work()
	})
}

// Processes returns the command lines of those that were started Beside the
// guests, and of their descendants, by process id.
func (d *Daemon) Processes() map[string]string {
	found := map[string]string{}
	ours, _ := d.namespace.Stat()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid := entry.Name()
		if pid[0] > '9' || pid == fmt.Sprint(os.Getpid()) {
			continue
		}
		if theirs, err := os.Stat("/proc/" + pid + "/ns/net"); err == nil && os.SameFile(ours, theirs) {
			line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
			found[pid] = strings.ReplaceAll(string(line), "\x00", " ")
		}
	}
	return found
}

// accept serves a listener's connections until the test ends.
func (d *Daemon) accept(t testing.TB, listener net.Listener, serve func(net.Conn)) {
	// Not t.Context, which ends before the clean-ups that may still need the daemon.
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
	})
	d.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			d.serving.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				serve(conn)
			})
		}
	})
}
