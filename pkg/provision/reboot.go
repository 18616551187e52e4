package provision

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
)

const rebootPollEvery = 300 * time.Millisecond

// bySignal is the least status of a command that was killed.
const bySignal = 128

// rebootAfter runs a script, if there is one, and restarts the guest, and returns once that is ready again. The script
// may reboot the guest itself, and be cut off by that.
func (r *run) rebootAfter(ctx context.Context, v *connection, script guestWork) error {
	var before string
	if err := r.watched(func(ctx context.Context, v *connection) (err error) {
		before, err = v.bootID(ctx)
		return err
	})(ctx, v); err != nil {
		return err
	}
	var cutOff error
	if script != nil {
		cutOff = script(ctx, v)
	}
	// A shutdown ends a script with SIGTERM or SIGHUP.
	if exit, failed := errors.AsType[*ssh.ExitError](cutOff); failed && exit.Status != bySignal+15 && exit.Status != bySignal+1 || ctx.Err() != nil || errors.As(cutOff, new(*guest.LostError)) {
		return cmp.Or(cutOff, ctx.Err())
	}
	config, _ := r.Lab.Machine(v.machine)
	limited, cancel := context.WithTimeout(ctx, config.BootTimeout)
	defer cancel()
	r.Emit(event.Event{Kind: event.Notice, Machine: v.machine, Message: "rebooting"})
	if cutOff == nil {
		// A reboot that works may well kill the command, or the connection.
		_, err := v.client.Output(limited, guest.AsRoot(v.user, "reboot"), "")
		if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status < bySignal {
			// It may also refuse because the script's own reboot is under way.
			if cutOff = fmt.Errorf("`reboot` failed: %w", err); script == nil {
				return cutOff
			}
		}
	}
	err := v.awaitNewBoot(limited, before, func() error { return r.Guests.WhyUnreachable(limited, v.machine) })
	switch {
	case err == nil:
		return r.Guests.AwaitReady(limited, v.machine)
	case cutOff != nil:
		return fmt.Errorf("%w, and no reboot followed: %w", cutOff, err)
	case limited.Err() != nil:
		return fmt.Errorf("not back from its reboot after %s: %w (look with `mctl logs %s`, or raise boot_timeout)", config.BootTimeout, err, v.machine)
	}
	return err
}

// awaitNewBoot waits for the guest to show another boot id, because one that is
// shutting down passes the readiness checks too. When ctx ends, it returns what
// it saw last. It gives up on a guest that does not answer as soon as obstacle finds a reason for that.
func (v *connection) awaitNewBoot(ctx context.Context, before string, obstacle func() error) error {
	last := errors.New("it does not answer")
	for {
		select {
		case <-ctx.Done():
			return last
		case <-time.After(rebootPollEvery):
		}
		switch now, err := v.bootID(ctx); {
		case err == nil && now != before:
			return nil
		case err == nil:
			last = errors.New("it has not gone down")
		default:
			v.disconnect()
			if ctx.Err() == nil {
				last = err
			}
			if why := obstacle(); why != nil {
				return why
			}
		}
	}
}

func (v *connection) bootID(ctx context.Context) (string, error) {
	client, err := v.connect(ctx)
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
