package provision

import (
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

// reboot restarts a guest, and returns once it is ready again.
func (r *run) reboot(ctx context.Context, v *connection) error {
	config, _ := r.Lab.Machine(v.machine)
	limited, cancel := context.WithTimeout(ctx, config.BootTimeout)
	defer cancel()
	r.Emit(event.Event{Kind: event.Notice, Machine: v.machine, Message: "rebooting"})
	err := v.restart(limited, func() error { return r.Guests.WhyUnreachable(limited, v.machine) })
	switch {
	case err == nil:
		return r.Guests.AwaitReady(limited, v.machine)
	case limited.Err() != nil:
		return fmt.Errorf("not back from its reboot after %s: %w (look with `mctl logs %s`, or raise boot_timeout)", config.BootTimeout, err, v.machine)
	}
	return err
}

// restart gives up on a guest that does not answer as soon as obstacle finds a reason for that.
func (v *connection) restart(ctx context.Context, obstacle func() error) error {
	before, err := v.bootID(ctx)
	if err != nil {
		return err
	}
	// A reboot that works may well kill the command, or the connection.
	const bySignal = 128
	_, err = v.client.Output(ctx, guest.AsRoot(v.user, "reboot"), "")
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status < bySignal {
		return fmt.Errorf("`reboot` failed: %w", err)
	}
	return v.awaitNewBoot(ctx, before, obstacle)
}

// awaitNewBoot waits for the guest to show another boot id, because one that is
// shutting down passes the readiness checks too. When ctx ends, it returns what
// it saw last.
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
