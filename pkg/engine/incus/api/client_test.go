package api

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// serve returns a client of a socket that gives one answer to every call, and the count of its connections.
func serve(t *testing.T, answer string) (*Client, *atomic.Int32) {
	socket, connections := filepath.Join(t.TempDir(), "s"), new(atomic.Int32)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	c, err := New(Target{Socket: socket})
	if err != nil {
		t.Fatal(err)
	}
	return c, connections
}

func TestNoConnectionToTheSocketIsKept(t *testing.T) {
	c, connections := serve(t, `{"type": "sync", "metadata": {}}`)
	for range 3 {
		if _, err := Get[Server](t.Context(), c, At()); err != nil {
			t.Fatal(err)
		}
	}
	if n := connections.Load(); n != 3 {
		t.Errorf("three calls took %d connections", n)
	}
}

func TestAnOperationFailsAlthoughItsWaitHasTheStatusOK(t *testing.T) {
	c, _ := serve(t, `{"type": "error", "error": "no room", "metadata": null}`)
	if _, err := c.Wait(t.Context(), Operation{ID: "1", StatusCode: 103}); !Says(err, "no room") {
		t.Errorf("got %v", err)
	}
}
