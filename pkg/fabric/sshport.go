package fabric

import (
	"cmp"
	"context"
	"net"
	"slices"
	"time"

	"mctl/pkg/state"
)

// Provisioning may move a guest's sshd to the machine's ssh.port, at a moment that mctl does
// not learn of. So such a guest is looked for on each port that it may have.

const sshPort = 22

func guestSSHPort(m state.Machine) uint16 { return cmp.Or(m.MovedSSH, sshPort) }

// ExpectSSHOn makes a port the first on which a machine's sshd is looked for. Those named before
// stay, because sshd may not have left them yet.
func ExpectSSHOn(m *state.Machine, port uint16) {
	if port == 0 || port == sshPort {
		return
	}
	first, others := state.SSHPort{Guest: port}, slices.Clone(m.OtherSSHPorts)
	if i := slices.IndexFunc(others, func(p state.SSHPort) bool { return p.Guest == port }); i >= 0 {
		first = others[i]
		others = slices.Delete(others, i, i+1)
	}
	m.OtherSSHPorts = append([]state.SSHPort{first}, others...)
}

// Dial makes one brief attempt to reach a machine's sshd, on each port that it may have.
func (f Fabric) Dial(ctx context.Context, m state.Machine) (net.Conn, error) {
	conn, _, err := f.dialEach(ctx, m)
	return conn, err
}

func (f Fabric) dialEach(ctx context.Context, m state.Machine) (conn net.Conn, moved uint16, err error) {
	for _, port := range append(slices.Clone(m.OtherSSHPorts), state.SSHPort{}) {
		m.MovedSSH = port.Guest
		if conn, err = f.dial(ctx, m); err == nil {
			break
		}
	}
	return conn, m.MovedSSH, err
}

// LocateSSH returns the record with the port on which its sshd answers now, if it does. It waits
// a little for an sshd that the last step has restarted.
func (f Fabric) LocateSSH(ctx context.Context, m state.Machine) state.Machine {
	if len(m.OtherSSHPorts) == 0 {
		return m
	}
	for deadline := time.Now().Add(5 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if conn, moved, err := f.dialEach(ctx, m); err == nil {
			_ = conn.Close()
			m.MovedSSH = moved
			break
		}
	}
	return m
}
