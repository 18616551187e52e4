// Package guest gives a guest its identity, through a cloud-init seed or over
// SSH, and decides when it is ready.
package guest

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"mctl/pkg/debuglog"
	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A Guest is the inside of one machine: what it is to be, and how to reach it.
type Guest struct {
	Record state.Machine
	Keys   state.Keys
	// SharedKeys open a box that is not secured yet.
	SharedKeys []ssh.Signer
	// Cloned says that a letter gives the guest its keys.
	Cloned    bool
	Hosts     []HostEntry
	CloudInit machinefile.Vars // the user's own
	// Ready holds the machine's own readiness commands.
	Ready []string
	// Dial makes one attempt to connect to the guest's sshd.
	Dial func(context.Context) (net.Conn, error)
	// Emit gets warnings, and the details of a wait. It may be nil.
	Emit event.Sink
}

// A HostEntry is a line of /etc/hosts.
type HostEntry struct {
	IP    netip.Addr
	Names []string
}

// Login connects to a guest that is ready. Dial is impatient, to suit a guest
// that is booting, so a busy one gets some more chances.
func (g Guest) Login(ctx context.Context) (client *ssh.Client, err error) {
	for range 10 {
		if client, err = g.pinnedLogin(ctx); !errors.Is(err, ssh.ErrNoAnswer) || ctx.Err() != nil {
			break
		}
	}
	return client, err
}

func (g Guest) pinnedLogin(ctx context.Context) (*ssh.Client, error) {
	return g.login(ctx, ssh.Login{User: g.Record.User, Keys: []ssh.Signer{g.Keys.Client.Signer()}, Host: &g.Keys.Host})
}

func (g Guest) login(ctx context.Context, login ssh.Login) (client *ssh.Client, err error) {
	defer func(started time.Time) {
		debuglog.Result(ctx, "SSH attempt", started, err, slog.String("user", login.User), slog.Bool("pinned", login.Host != nil))
	}(time.Now())
	conn, err := g.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return ssh.Connect(ctx, conn, login)
}

func (g Guest) emit(kind event.Kind, message string) {
	if g.Emit != nil {
		g.Emit(event.Event{Kind: kind, Machine: g.Record.Name, Message: message})
	}
}

// elevate runs its arguments through sudo, or through doas in a guest that has only
// that. It is a line for sh, so that the user's login shell need not be POSIX.
const elevate = `sh -c 'command -v sudo >/dev/null || ! command -v doas >/dev/null || exec doas -n "$@"; exec sudo -n "$@"' sh `

// AsRoot returns a command line that runs line with root's rights.
func AsRoot(user, line string) string {
	if user == "root" {
		return line
	}
	return elevate + line
}
