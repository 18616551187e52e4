package incus

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

const (
	watchEvery = 2 * time.Second
	// Incus reboots a guest by stopping and starting its instance, and nothing in the API tells that
	// from a shutdown. These are the longest that it may be stopped for.
	containerReboot, vmReboot = 10 * time.Second, 25 * time.Second
)

func (e *Engine) expect(instance string, s model.State) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expected[instance] = s
}

func (e *Engine) expectsRunning(instance string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.expected[instance] == model.Running
}

// State gives an instance that has stopped by itself the time to reboot.
func (l lab) State(ctx context.Context, m model.Spec) (model.State, error) {
	deadline := time.Now().Add(vmReboot)
	if m.Kind == model.Container {
		deadline = time.Now().Add(containerReboot)
	}
	for {
		current, err := l.stateNow(ctx, m)
		if err != nil || (current != model.Stopped && current != model.Crashed) || !l.e.expectsRunning(l.name(m)) {
			return current, err
		}
		if time.Now().After(deadline) {
			l.e.expect(l.name(m), current)
			return current, nil
		}
		select {
		case <-ctx.Done():
			return current, ctx.Err()
		case <-time.After(dialPause):
		}
	}
}

func (l lab) stateNow(ctx context.Context, m model.Spec) (model.State, error) {
	current := model.NotCreated
	err := l.ifCreated(ctx, m, func(_ context.Context, i api.Instance) error {
		current = stateOf(i)
		return nil
	})
	if errors.As(err, new(*api.OfflineError)) {
		return model.Unreachable, nil
	}
	return current, err
}

func (l lab) WhyNotRunning(_ context.Context, m model.Spec, s model.State) string {
	switch s {
	case model.Unreachable:
		return (&api.OfflineError{Member: l.member(m)}).Error()
	case model.NotCreated:
		return "its instance was deleted"
	}
	return fmt.Sprintf("Incus says that it is %s", s)
}

func (l lab) WatchBoot(ctx context.Context, m model.Spec) error {
	return engine.Watch(ctx, l, m, watchEvery, func() error { return nil })
}

// Activity asks a VM's agent, since a session through the API sends no packet over the guest's NICs.
// A container has the host's kernel, and freezes only by being paused.
func (l lab) Activity(ctx context.Context, m model.Spec, last engine.Activity) (engine.Activity, error) {
	if m.Kind == model.Container {
		return last, errors.ErrUnsupported
	}
	seen, err := get[api.InstanceState](ctx, l.e, l.path(m, "state"))
	if err != nil || seen.Processes > 0 {
		last.Answers++
		return last, err
	}
	// A guest that reboots has no agent for a while.
	_, last.Printed, err = l.Log(ctx, m, 0)
	return last, err
}

// addresses returns all that a guest has.
func (l lab) addresses(ctx context.Context, m model.Spec) (found []netip.Addr, err error) {
	seen, err := get[api.InstanceState](ctx, l.e, l.path(m, "state"))
	for _, device := range seen.NICs {
		for _, entry := range device.Addresses {
			if address, err := netip.ParseAddr(entry.Address); err == nil {
				found = append(found, address)
			}
		}
	}
	return found, err
}
