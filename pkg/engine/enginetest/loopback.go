package enginetest

import (
	"io"
	"net"
	"sync"
	"testing"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
)

// A loopback forwards a port of the host to each guest's sshd.
type loopback struct {
	t       *testing.T
	mu      sync.Mutex
	ports   map[string]int // by UUID
	serving sync.WaitGroup
}

// ServeOnLoopback lets OpenSSH, and so Ansible, reach the guests until the test ends.
func (e *Memory) ServeOnLoopback(t *testing.T) {
	e.loopback = &loopback{t: t, ports: map[string]int{}}
	t.Cleanup(e.loopback.serving.Wait)
}

func (f *loopback) endpoint(l lab, m model.Spec) ssh.Endpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ports[m.UUID] == 0 {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			f.t.Error(err)
			return ssh.Endpoint{}
		}
		f.ports[m.UUID] = listener.Addr().(*net.TCPAddr).Port
		f.t.Cleanup(func() { _ = listener.Close() })
		f.serving.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				f.serving.Go(func() { f.forward(conn, l, m) })
			}
		})
	}
	return ssh.Endpoint{Host: "127.0.0.1", Port: f.ports[m.UUID]}
}

func (f *loopback) forward(client net.Conn, l lab, m model.Spec) {
	defer client.Close()
	guest, err := l.Dial(f.t.Context(), m)
	if err != nil {
		return
	}
	f.serving.Go(func() {
		_, _ = io.Copy(guest, client) // either side may hang up
		_ = guest.Close()
	})
	_, _ = io.Copy(client, guest)
}
