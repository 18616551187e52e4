package guest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
)

// This file notices a connection that has died while its guest lives on, as under a new firewall.
// Silence alone does not tell: sshd may get no CPU time for minutes. But the kernel of a guest
// that is merely busy still accepts connections, and its sshd would serve the old one before a new one.

// usualSilence is how long a connection may be silent before it is looked into. The verdict takes
// twice as long again, so that a guest that is lost as a whole is reported as that.
const usualSilence = 20 * time.Second

var errDeadConnection = errors.New("the guest runs, but no longer answers on its SSH connection")

// whyDead is the ssh.Login.WhyDead of a login.
func (g Guest) whyDead(ctx context.Context, login ssh.Login) error {
	login.WhyDead = nil
	for since := time.Now(); sleep(ctx, login.Silence/4); {
		conn, err := g.Dial(ctx)
		switch {
		case err == nil:
			if client, err := ssh.Connect(ctx, conn, login); err == nil {
				client.Close()
				if sleep(ctx, 2*login.Silence) && g.runs(ctx) {
					return fmt.Errorf("%w, though it takes new ones: a firewall in it may have dropped those that were open", errDeadConnection)
				}
			}
			since = time.Now()
		case errors.Is(err, ssh.ErrNoGreeting) || errors.Is(err, ssh.ErrLinkLost) || !g.runs(ctx):
			since = time.Now()
		case time.Since(since) >= 2*login.Silence:
			return fmt.Errorf("%w, nor on a new one (%w): a firewall in it, or a change to its network, has cut SSH off", errDeadConnection, err)
		}
	}
	return nil
}

func (g Guest) runs(ctx context.Context) bool {
	current, err := g.Engine.State(ctx, g.Record.Spec)
	return err == nil && current == model.Running
}

// watched has a token for each connection that is kept only to be watched. Those of a large lab must
// not use up the file descriptors that its play needs.
var watched = sync.OnceValue(func() *semaphore.Weighted {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return semaphore.NewWeighted(int64(limit.Cur / 4))
})

// watchConnection keeps a connection to the guest until ctx ends. OpenSSH's cannot be seen into,
// and this one shares their fate. It calls report with the reason when the connection dies, and
// with nil when there is a live one again.
func (g Guest) watchConnection(ctx context.Context, report func(error)) {
	if watched().Acquire(ctx, 1) != nil {
		return
	}
	defer watched().Release(1)
	for pause := time.Duration(0); sleep(ctx, pause); {
		client, err := g.pinnedLogin(ctx)
		if err == nil {
			report(nil)
			stop := context.AfterFunc(ctx, client.Close)
			err = client.Wait()
			stop()
			report(err)
		}
		// A new connection must not hide the dead ones before they are noticed, and logins that are
		// refused often get a client locked out.
		pause = g.silence() / 10
		if errors.Is(err, errDeadConnection) || errors.Is(err, ssh.ErrDenied) || errors.Is(err, ssh.ErrHostKey) || errors.Is(err, ssh.ErrIncompatible) {
			pause = 2 * g.silence()
		}
	}
}

// sleep reports whether the time has passed before ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
