package plan

import (
	"cmp"
	"errors"
	"fmt"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// A Machine is all that is known of one: its record, what the engine has of it, or both.
type Machine struct {
	Name   string
	Record state.Machine  // zero if it has none
	Found  engine.Machine // zero if the engine does not know it
	State  model.State
	// Condition is zero until the machine has been inspected.
	Condition engine.Condition
	// Lost says why the machine can only be destroyed.
	Lost error
}

// Absent returns a machine of which nothing exists.
func Absent(name string) Machine { return Machine{Name: name, State: model.NotCreated} }

// Ref returns the spec by which the engine stops or removes the machine. It has no UUID if only
// disks are left.
func (m Machine) Ref() model.Spec {
	ref := m.Record.Spec
	ref.Name, ref.UUID = m.Name, cmp.Or(m.Found.ID, ref.UUID)
	return ref
}

// Made reports whether the machine got as far as having data to keep.
func (m Machine) Made() bool { return m.Record.HasDisk && !m.Record.Destroying }

// Reachable reports whether there is a guest to log in to.
func (m Machine) Reachable() bool { return m.Made() && m.State == model.Running }

// Unreachable says why there is no guest to log in to, or returns nil.
func (m Machine) Unreachable() error {
	switch {
	case m.Lost != nil:
		return Unusable(m.Name, m.Lost)
	case m.State == model.NotCreated || !m.Made():
		return fmt.Errorf("%s is not created: run `mctl up %[1]s`", m.Name)
	case m.State == model.Unreachable:
		return fmt.Errorf("%s is on the cluster member %s, which is offline", m.Name, m.Found.Host)
	case m.State != model.Running:
		return fmt.Errorf("%s is %s: start it with `mctl up %[1]s`", m.Name, m.State)
	}
	return nil
}

// Unusable returns the error of a machine that can only be destroyed.
func Unusable(name string, why error) error {
	return fmt.Errorf("%s cannot be used: %w\n  Remove it with `mctl destroy %[1]s`; `mctl up` then makes it anew.", name, why)
}

// ErrKeysGone is why a machine without a record is lost.
var ErrKeysGone = errors.New("its keys are gone from " + state.Folder)

// Names returns the machines' names.
func Names(machines []Machine) []string {
	names := make([]string, len(machines))
	for i, m := range machines {
		names[i] = m.Name
	}
	return names
}

// CountMachines returns "1 machine", "2 machines" and so on.
func CountMachines(n int) string {
	if n == 1 {
		return "1 machine"
	}
	return fmt.Sprintf("%d machines", n)
}
