package network

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"mctl/pkg/model"
)

// PickTries is how often a free port is picked anew when another process has been quicker.
const PickTries = 10

// Forwarders are the processes that forward ports to one lab's machines, one for each machine with ports.
type Forwarders struct {
	Dir string // the user's runtime folder
	// LabID tells them from those of other labs. Where names the lab to whoever finds one of its ports taken.
	LabID, Where string
}

// Token stands for a name in a socket's path.
func Token(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x", sum[:5])
}

func (f Forwarders) name(m model.Spec) string { return f.LabID + "-" + Token(m.Name) }

// StopForwarder frees a machine's ports.
func (f Forwarders) StopForwarder(ctx context.Context, m model.Spec) error {
	return Stop(ctx, f.Dir, f.name(m))
}

// DeadHelper says that a running machine has lost its forwarder, or nothing.
func (f Forwarders) DeadHelper(m model.Spec) string {
	if len(m.Ports) == 0 || Running(f.Dir, f.name(m)) {
		return ""
	}
	return "its ports are closed, because their forwarder has ended"
}

// Forward is EnsureForwarder for a machine. It enters the ports that it has picked in the spec.
func (f Forwarders) Forward(ctx context.Context, m *model.Spec, via []string) (err error) {
	m.Ports = slices.Clone(m.Ports)
	for tries := 1; ; tries++ {
		held := Running(f.Dir, f.name(*m))
		for i, port := range m.Ports {
			if !held || port.Host.Port() == 0 {
				if m.Ports[i], err = Pick(port); err != nil {
					return err
				}
			}
		}
		err = EnsureForwarder(ctx, f.Dir, f.name(*m), "machine "+m.Name+" of "+f.Where, m.Ports, m.IP, via)
		if err == nil || tries == PickTries || !slices.ContainsFunc(m.Ports, func(port model.Port) bool { return port.Auto && CheckFree(port) != nil }) {
			return err
		}
	}
}

// CheckPorts fails if a port of a machine that is to start is taken, other than by one that is
// stopping or by its own forwarder.
func (f Forwarders) CheckPorts(starting, stopping []model.Spec) error {
	var problems []error
	for _, m := range starting {
		for _, port := range m.Ports {
			freed := slices.ContainsFunc(stopping, func(other model.Spec) bool {
				return slices.ContainsFunc(other.Ports, func(held model.Port) bool { return held.Host.Port() == port.Host.Port() })
			})
			// A forwarder outlives a machine that stopped by itself.
			if port.Auto || freed || (Running(f.Dir, f.name(m)) && !slices.ContainsFunc(stopping, func(other model.Spec) bool { return other.Name == m.Name })) {
				continue
			}
			if err := CheckFree(port); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", m.Name, err))
			}
		}
	}
	return errors.Join(problems...)
}
