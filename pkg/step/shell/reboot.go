package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
)

const rebootPollEvery = 300 * time.Millisecond

// bySignal is the least status of a command that was killed.
const bySignal = 128

// runAndReboot runs a script, if there is one, and restarts the guest. It returns once that is ready
// again. The script may reboot the guest itself, and be cut off by that.
func (a Action) runAndReboot(ctx context.Context, env *step.Env, g *step.Guest, script string) error {
	var before string
	if err := g.Do(ctx, func(ctx context.Context, _ *ssh.Client) (err error) {
		before, err = bootID(ctx, g)
		return err
	}); err != nil {
		return err
	}
	var cutOff error
	if script != "" {
		cutOff = a.runScript(ctx, env, g, script)
	}
	// A shutdown ends a script with SIGTERM or SIGHUP.
	if exit, failed := errors.AsType[*ssh.ExitError](cutOff); failed && exit.Status != bySignal+15 && exit.Status != bySignal+1 || ctx.Err() != nil || errors.As(cutOff, new(*guest.LostError)) {
		return cmp.Or(cutOff, ctx.Err())
	}
	config, _ := env.File.Machine(g.Machine)
	limited, cancel := context.WithTimeout(ctx, config.BootTimeout)
	defer cancel()
	env.Emit(event.Event{Kind: event.Notice, Machine: g.Machine, Message: "rebooting"})
	if cutOff == nil {
		// A reboot that works may well kill the command, or the connection.
		client, err := g.Connect(limited)
		if err == nil {
			_, err = client.Output(limited, guest.AsRoot(g.User, "reboot"), "")
		}
		if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status < bySignal {
			// It may also refuse because the script's own reboot is under way.
			if cutOff = fmt.Errorf("`reboot` failed: %w", err); script == "" {
				return cutOff
			}
		}
	}
	err := awaitNewBoot(limited, env, g, before)
	switch {
	case err == nil:
		return env.Guests.AwaitReady(limited, g.Machine)
	case cutOff != nil:
		return fmt.Errorf("%w, and no reboot followed: %w", cutOff, err)
	case limited.Err() != nil:
		return fmt.Errorf("not back from its reboot after %s: %w (look with `mctl logs %s`, or raise boot_timeout)", config.BootTimeout, err, g.Machine)
	}
	return err
}

// awaitNewBoot waits for the guest to show another boot id, because one that is
// shutting down passes the readiness checks too. When ctx ends, it returns what
// it saw last. It gives up on a guest that does not answer as soon as the engine knows a reason for that.
func awaitNewBoot(ctx context.Context, env *step.Env, g *step.Guest, before string) error {
	last := errors.New("it does not answer")
	for {
		select {
		case <-ctx.Done():
			return last
		case <-time.After(rebootPollEvery):
		}
		switch now, err := bootID(ctx, g); {
		case err == nil && now != before:
			return nil
		case err == nil:
			last = errors.New("it has not gone down")
		default:
			g.Disconnect()
			if ctx.Err() == nil {
				last = err
			}
			if why := env.Guests.WhyUnreachable(ctx, g.Machine); why != nil {
				return why
			}
			// The readiness checks know how long a guest may refuse the key.
			if errors.Is(err, ssh.ErrDenied) && !errors.Is(err, ssh.ErrBooting) {
				if err := env.Guests.AwaitReady(ctx, g.Machine); err != nil {
					return err
				}
			}
		}
	}
}

func bootID(ctx context.Context, g *step.Guest) (string, error) {
	client, err := g.Connect(ctx)
	if err != nil {
		return "", err
	}
	out, err := client.Output(ctx, "cat /proc/sys/kernel/random/boot_id", "")
	if err != nil {
		return "", fmt.Errorf("reading its boot id: %w", err)
	}
	// A login script may print before it.
	out = strings.TrimSpace(out)
	return out[strings.LastIndex(out, "\n")+1:], nil
}
