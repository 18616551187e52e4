package network

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mctl/pkg/model"
)

// PickTries is how often a free port is picked anew when another process has been quicker.
const PickTries = 10

// ForwarderEnded says what a machine has lost with its forwarder.
const ForwarderEnded = "its ports are closed, because their forwarder has ended"

// Forward is EnsureForwarder for a machine. It enters the ports that it has picked in the spec.
func Forward(ctx context.Context, dir, name, label string, m *model.Spec, via []string) (err error) {
	m.Ports = slices.Clone(m.Ports)
	for tries := 1; ; tries++ {
		held := Running(dir, name)
		for i, port := range m.Ports {
			if !held || port.Host.Port() == 0 {
				if m.Ports[i], err = Pick(port); err != nil {
					return err
				}
			}
		}
		err = EnsureForwarder(ctx, dir, name, label, m.Ports, m.IP, via)
		if err == nil || tries == PickTries || !slices.ContainsFunc(m.Ports, func(port model.Port) bool { return port.Auto && CheckFree(port) != nil }) {
			return err
		}
	}
}

// CheckPorts fails if a port of a machine that is to start is taken, other than by one that is
// stopping or by its own forwarder.
func CheckPorts(starting, stopping []model.Spec, hasForwarder func(machine string) bool) error {
	var problems []error
	for _, m := range starting {
		for _, port := range m.Ports {
			freed := slices.ContainsFunc(stopping, func(other model.Spec) bool {
				return slices.ContainsFunc(other.Ports, func(held model.Port) bool { return held.Host.Port() == port.Host.Port() })
			})
			// A forwarder outlives a machine that stopped by itself.
			if port.Auto || freed || (hasForwarder(m.Name) && !slices.ContainsFunc(stopping, func(other model.Spec) bool { return other.Name == m.Name })) {
				continue
			}
			if err := CheckFree(port); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", m.Name, err))
			}
		}
	}
	return errors.Join(problems...)
}
