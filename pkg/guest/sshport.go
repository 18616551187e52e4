package guest

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// Provisioning may move a guest's sshd to the machine's ssh.port, at a moment that mctl does
// not learn of. So such a guest is looked for on each port that it may have.

// expectSSHOn makes a port the first on which a machine's sshd is looked for. Those named before
// stay, because sshd may not have left them yet.
func expectSSHOn(m *state.Machine, port uint16) {
	if port == 0 || port == model.DefaultSSHPort {
		return
	}
	others := slices.DeleteFunc(slices.Clone(m.OtherSSHPorts), func(other uint16) bool { return other == port })
	m.OtherSSHPorts = append([]uint16{port}, others...)
}

func (l Lab) dialEach(ctx context.Context, m state.Machine) (conn net.Conn, moved uint16, err error) {
	for _, port := range append(slices.Clone(m.OtherSSHPorts), 0) {
		m.MovedSSH = port
		if conn, err = l.Engine.Dial(ctx, m.Spec); err == nil || errors.Is(err, ssh.ErrNoGreeting) {
			break
		}
	}
	return conn, m.MovedSSH, err
}

// LocateSSH returns the record with the port on which its sshd answers now, if it does. It waits
// a little for an sshd that the last step has restarted.
func (l Lab) LocateSSH(ctx context.Context, m state.Machine) state.Machine {
	if len(m.OtherSSHPorts) == 0 {
		return m
	}
	for deadline := time.Now().Add(5 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if conn, moved, err := l.dialEach(ctx, m); err == nil {
			_ = conn.Close()
			m.MovedSSH = moved
			break
		}
	}
	return m
}

// Relocate returns the host with the port on which its sshd answers now, and records that.
func (l Lab) Relocate(ctx context.Context, host Host) Host {
	record, err := l.State.Machine(host.Name)
	if err != nil || len(record.OtherSSHPorts) == 0 {
		return host
	}
	record = l.LocateSSH(ctx, record)
	if err := l.State.SaveMachine(record); err != nil {
		l.Emit.Warn("%v", err)
	}
	return l.Host(record)
}
