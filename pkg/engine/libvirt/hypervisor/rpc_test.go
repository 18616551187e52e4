package hypervisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket"
	"go.uber.org/goleak"
)

// socketDir is short whatever the test is called, as a socket's path must be.
func socketDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "mctl"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func listen(t *testing.T, path string) *net.UnixListener {
	listener := must(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestOnlyPassingFaultsAreTransient(t *testing.T) {
	internal := func(message string) error {
		return libvirt.Error{Code: uint32(libvirt.ErrInternalError), Message: message}
	}
	for err, want := range map[error]bool{
		libvirt.Error{Code: uint32(libvirt.ErrNoNetwork)}:       true,
		internal("Network not found: no network named lan"):     true,
		internal("Hash operation not allowed during iteration"): true,
		internal("process exited while connecting to monitor"):  false,
		libvirt.Error{Code: uint32(libvirt.ErrNoDomain)}:        false,
		libvirt.ErrInterrupted:                                  true,
		syscall.ECONNREFUSED:                                    true,
		syscall.ENOENT:                                          true,
		syscall.ECONNRESET:                                      true,
		syscall.EACCES:                                          false,
		context.Canceled:                                        false,
		errors.New("libvirt did not answer within 30s"):         false,
	} {
		if got := transient(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("%#v gave %v", err, got)
		}
	}
}

func TestRetriesAreBoundedAndNameTheRealCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for cause, want := range map[error]string{
			syscall.ECONNREFUSED: "12 listing: libvirt's daemon no longer answers: connection refused (tried 12 times)",
			syscall.EACCES:       "1 listing: permission denied",
		} {
			dials := 0
			r := newRPC(libvirt.QEMUSystem, func(context.Context) (net.Conn, error) { dials++; return nil, cause })
			err := r.call(t.Context(), queryLimit, "listing", nil)
			equal(t, fmt.Sprint(dials, " ", err), want)
		}
	})
}

func TestWhicheverDaemonListensIsFound(t *testing.T) {
	const modular, monolithic = "virtqemud-sock", "libvirt-sock"
	for _, c := range []struct {
		live        []string
		stale, want string
	}{
		{live: []string{modular}, want: modular},
		{live: []string{monolithic}, want: monolithic},
		{live: []string{monolithic, modular}, want: modular},
		{live: []string{monolithic}, stale: modular, want: monolithic},
		{stale: modular},
		{},
	} {
		dir := socketDir(t)
		for _, name := range c.live {
			listen(t, filepath.Join(dir, name))
		}
		if c.stale != "" {
			listener := listen(t, filepath.Join(dir, c.stale))
			listener.SetUnlinkOnClose(false)
			_ = listener.Close()
		}
		conn, err := (&Hypervisor{host: localHost{}}).dialIn(t.Context(), dir)
		if err != nil {
			equal(t, []any{absent(err), c.want}, []any{true, ""})
			continue
		}
		equal(t, filepath.Base(conn.RemoteAddr().String()), c.want)
		_ = conn.Close()
	}
}

func TestADaemonThatNeverAnswersLeavesNothingWaiting(t *testing.T) {
	for want, limit := range map[string]time.Duration{"libvirt did not answer within 50ms; if its host is overloaded, try again": 50 * time.Millisecond, "context canceled": time.Hour} {
		path := filepath.Join(socketDir(t), "sock")
		listener := listen(t, path)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				if _, _ = conn.Read(make([]byte, 1)); limit == time.Hour {
					cancel()
				}
				_, _ = io.Copy(io.Discard, conn) // until the client hangs up
			}
		}()
		r := newRPC(libvirt.QEMUSystem, func(context.Context) (net.Conn, error) { return net.Dial("unix", path) })
		equal(t, fmt.Sprint(r.call(ctx, limit, "listing", nil)), "listing: "+want)
		equal(t, len(r.room)+len(r.idle), 0)
		cancel()
		// goleak's own patience is too short for a busy host.
		for tries := 0; goleak.Find() != nil; tries++ {
			if tries == 60 {
				t.Fatal(goleak.Find())
			}
		}
	}
}

// The race detector judges this one too.
func TestADaemonMayHangUpRightAfterItsGreeting(t *testing.T) {
	greet := func(daemon net.Conn) {
		defer daemon.Close()
		for _, body := range [][]uint32{{0}, {}} { // no ways to authenticate; open
			var start [7]uint32
			if binary.Read(daemon, binary.BigEndian, &start) != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, daemon, int64(start[0])-28)
			start[0], start[4] = uint32(28+4*len(body)), socket.Reply
			_ = binary.Write(daemon, binary.BigEndian, append(start[:], body...))
		}
	}
	r := newRPC(libvirt.QEMUSystem, func(context.Context) (net.Conn, error) {
		client, daemon := net.Pipe()
		go greet(daemon)
		return client, nil
	})
	for range 200 {
		c := must(r.connect(t.Context()))
		<-c.Disconnected()
		if _, err := c.ConnectGetLibVersion(); !transient(err) {
			t.Fatalf("a call on the closed connection gave %v", err)
		}
	}
}
