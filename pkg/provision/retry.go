package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
)

// retryPause gives a service that a step waits for some time, and keeps the tries from spinning.
const retryPause = time.Second

// withRetries tries a step until it passes or has no retries left.
func (r *run) withRetries(ctx context.Context, step machinefile.Step, hosts []string) (err error) {
	for try := 1; ; try++ {
		hosts, err = r.try(ctx, step, hosts)
		if err == nil || try > step.Retries || ctx.Err() != nil || !worthRetrying(err) {
			return err
		}
		message := fmt.Sprintf("step %s failed, and is tried again (retry %d of %d): %v", step.Name, try, step.Retries, err)
		r.Emit.Warn("%s", message)
		_, _ = fmt.Fprintln(r.log, message)
		r.disconnect() // the failure may have been the connection's
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

// worthRetrying is false for a machine that is lost, and for a change, which a second run would hide.
func worthRetrying(err error) bool {
	return !errors.As(err, new(*guest.LostError)) && !errors.As(err, new(*ansible.ChangedError))
}

// try runs a step once, within its timeout. It returns the machines that another try is for.
func (r *run) try(ctx context.Context, step machinefile.Step, hosts []string) (left []string, err error) {
	timedOut := fmt.Errorf("it did not end within its timeout of %s", step.Timeout)
	if step.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, step.Timeout, timedOut)
		defer cancel()
	}
	if runsInGuests(step) {
		if left, err = r.inGuests(ctx, step, hosts); errors.Is(err, timedOut) {
			err = fmt.Errorf("%w; it has not passed on %s", err, strings.Join(left, ", "))
		}
		return left, err
	}
	r.disconnect() // a play or a command may reboot a machine, or change its user's groups
	if step.Local != nil {
		return hosts, r.local(ctx, step)
	}
	return hosts, r.ansible(ctx, step, hosts)
}
