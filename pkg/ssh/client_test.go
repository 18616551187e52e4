package ssh_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
)

func TestAWrongHostKeyIsToldFromARefusedKey(t *testing.T) {
	endpoint := sshtest.New(t).Endpoint
	stranger, err := ssh.NewKeyPair()
	if err != nil {
		t.Fatal(err)
	}
	for want, pinned := range map[error]string{ssh.ErrHostKey: stranger.Public(), ssh.ErrDenied: ""} {
		conn, err := net.Dial("tcp", endpoint.Address())
		if err == nil {
			_, err = ssh.Connect(t.Context(), conn, ssh.Login{User: endpoint.User, Keys: []ssh.Signer{stranger.Signer()}, Host: pinned})
		}
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAHandshakeThatStallsEndsWithItsContext(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = far.Read(make([]byte, 1))
		cancel()
	}()
	if _, err := ssh.Connect(ctx, near, ssh.Login{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAFailedCommandIsToldFromALostConnection(t *testing.T) {
	client := sshtest.New(t).Client()
	out, err := client.Output(t.Context(), `cat; printf '%0999d\nthe  cause\n' 0 >&2; exit 7`, "input")
	exit, ok := errors.AsType[*ssh.ExitError](err)
	if !ok || out != "input" || exit.Status != 7 || !strings.HasSuffix(exit.Detail, "0 the cause") || len(exit.Detail) > 400 {
		t.Errorf("got %q, %v", out, err)
	}
	client.Close()
	if _, err := client.Output(t.Context(), "true", ""); err == nil || !strings.HasPrefix(err.Error(), "the SSH connection was lost") {
		t.Errorf("got %v", err)
	}
}
