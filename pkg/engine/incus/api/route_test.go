package api

import (
	"errors"
	"io"
	"net"
	"testing"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestAnotherMemberTakesThePlaceOfOneThatDies(t *testing.T) {
	first, dead, live := listen(t), listen(t), listen(t)
	r := newRoute([]string{"https://" + first.Addr().String()}, "")
	r.learn("https://"+dead.Addr().String(), "https://"+live.Addr().String())
	reaches := func(want net.Listener) net.Conn {
		t.Helper()
		conn, err := r.dial(t.Context(), "tcp", first.Addr().String())
		if err != nil || conn.RemoteAddr().String() != want.Addr().String() {
			t.Fatalf("got %v, %v; want %s", conn, err, want.Addr())
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	waiting := reaches(first)
	silent, err := first.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()

	first.Close()
	dead.Close()
	reaches(live)
	if _, err := io.ReadAll(waiting); !errors.Is(err, net.ErrClosed) || !mayPass(&linkError{"the remote", err}) {
		t.Errorf("the call that waited for the first member got %v", err)
	}

	live.Close()
	if _, err := r.dial(t.Context(), "tcp", first.Addr().String()); err == nil {
		t.Error("it dialled a cluster that is down")
	}
}
