package hypervisor

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
)

// On a desktop, libvirt has polkit ask a user outside the group libvirt for an
// administrator's password, at every command. go-libvirt makes the call for that by
// itself, and has no option against it, so the call is stopped on its way out.

var errNeedsPassword = errors.New("polkit would ask for an administrator's password")

type dialFunc func(context.Context) (net.Conn, error)

// withoutPasswordDialog makes connections fail with errNeedsPassword where they would
// raise that dialog.
func withoutPasswordDialog(dial dialFunc) dialFunc {
	needsPassword := sync.OnceValue(polkitNeedsPassword)
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		return quietConn{conn, needsPassword}, nil
	}
}

// polkitNeedsPassword asks without interaction.
func polkitNeedsPassword() bool {
	const needsAuthentication = 2 // pkcheck's status
	ctx, cancel := context.WithTimeout(context.Background(), queryLimit)
	defer cancel()
	err := exec.CommandContext(ctx, "pkcheck", "--action-id", "org.libvirt.unix.manage", "--process", strconv.Itoa(os.Getpid())).Run()
	exit, failed := errors.AsType[*exec.ExitError](err)
	return failed && exit.ExitCode() == needsAuthentication
}

type quietConn struct {
	net.Conn
	needsPassword func() bool
}

func (c quietConn) Write(packet []byte) (int, error) {
	if procedure, isCall := callIn(packet); isCall && procedure == authPolkit && c.needsPassword() {
		return 0, errNeedsPassword
	}
	return c.Conn.Write(packet)
}
