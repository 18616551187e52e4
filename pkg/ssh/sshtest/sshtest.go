// Package sshtest gives tests a real sshd on loopback, to stand in for a guest.
package sshtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mctl/pkg/ssh"
)

// timeout only keeps a broken test from hanging.
const timeout = 2 * time.Minute

// A Server admits the user who runs the tests, until the test ends. Its
// sessions run on this host, so two programs are replaced in them: sudo only
// sets SUDO_USER=tester, and reboot fails.
type Server struct {
	// Endpoint is how OpenSSH reaches it.
	Endpoint ssh.Endpoint
	// Sessions begin in Home, have Temp for TMPDIR, and Bin first on their PATH.
	Home, Temp, Bin string

	t            testing.TB
	dir          string
	client, host ssh.KeyPair
}

// New starts a Server. settings are lines of sshd_config that beat its own. A
// subsystem needs "ForceCommand none", with which sessions begin in the real home.
func New(t testing.TB, settings ...string) *Server {
	t.Helper()
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		t.Fatalf("install openssh-server: %v", err)
	}
	if os.Geteuid() == 0 {
		check(t, os.MkdirAll("/run/sshd", 0o755)) // root's sshd insists on it
	}
	me, err := user.Current()
	check(t, err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)

	s := &Server{t: t, dir: t.TempDir()}
	s.Home, s.Temp, s.Bin = s.path("home"), s.path("tmp"), s.path("bin")
	s.Endpoint = ssh.Endpoint{
		Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, User: me.Username,
		KeyFile: s.path("key"), KnownHostsFile: s.path("known_hosts"),
	}
	s.writeFiles(settings)

	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			if socket, err := conn.File(); err == nil {
				process := exec.CommandContext(t.Context(), sshd, "-i", "-f", s.path("sshd_config"), "-E", s.path("log"))
				process.Stdin, process.Stdout = socket, socket
				process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
				if process.Start() == nil {
					running.Go(func() { _ = process.Wait() }) // it fails whenever a test hangs up
				}
				_ = socket.Close()
			}
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return s
}

func (s *Server) writeFiles(settings []string) {
	var err error
	s.client, err = ssh.NewKeyPair()
	check(s.t, err)
	s.host, err = ssh.NewKeyPair()
	check(s.t, err)
	for _, dir := range []string{s.Home, s.Temp, s.Bin} {
		check(s.t, os.Mkdir(dir, 0o700))
	}
	// The first line of a setting wins.
	config := strings.Join(settings, "\n") + fmt.Sprintf(`
HostKey "%[1]s/host_key"
AuthorizedKeysFile "%[1]s/authorized_keys"
SetEnv "HOME=%[2]s" "TMPDIR=%[3]s" "PATH=%[4]s:/usr/bin:/bin"
ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"
StrictModes no
UsePAM no
PermitUserRC no
LogLevel VERBOSE
`, s.dir, s.Home, s.Temp, s.Bin)
	for name, text := range map[string]string{
		"key": s.client.Private(), "authorized_keys": s.client.Public() + "\n",
		"host_key": s.host.Private(), "known_hosts": fmt.Sprintf("[%s]:%d %s\n", s.Endpoint.Host, s.Endpoint.Port, s.host.Public()),
		"sshd_config": config,
	} {
		check(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
	}
	s.Program("sudo", `[ "$1" = -n ] && shift && SUDO_USER=tester exec "$@"`)
	s.Program("reboot", "echo not in a test >&2; exit 1")
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

// Program makes a shell script take a program's place in sessions.
func (s *Server) Program(name, script string) {
	s.t.Helper()
	// A process that another test forks now would keep the file open for writing,
	// and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(s.t, os.WriteFile(filepath.Join(s.Bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
}

// Login connects to the server. Any goroutine may call it.
func (s *Server) Login(ctx context.Context) (*ssh.Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Endpoint.Address())
	if err != nil {
		return nil, err
	}
	return ssh.Connect(ctx, conn, ssh.Login{User: s.Endpoint.User, Keys: []ssh.Signer{s.client.Signer()}, Host: s.host.Public()})
}

// Client returns a connection that is closed when the test ends.
func (s *Server) Client() *ssh.Client {
	s.t.Helper()
	client, err := s.Login(s.t.Context())
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.Log())
	}
	s.t.Cleanup(client.Close)
	return client
}

// Log returns what sshd has logged so far.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.path("log")) // there is none before the first connection
	return string(text)
}

// Eventually waits for something that must come.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
