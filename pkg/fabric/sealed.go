package fabric

import (
	"context"
	"errors"
	"net"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// DialSealed makes one brief attempt to reach the sshd of a domain that
// DefineSealed made.
func DialSealed(ctx context.Context, hv *hypervisor.Hypervisor, uuid string) (net.Conn, error) {
	present, err := hv.UserNet(ctx, uuid)
	if err != nil {
		return nil, err
	}
	if len(present.Forwards) == 0 {
		return nil, errors.New("QEMU forwards no port to it")
	}
	only := state.SSHPort{Guest: present.Forwards[0].Guest, Loopback: int(present.Forwards[0].Host.Port())}
	return userMode{hv: hv}.dial(ctx, state.Machine{UUID: uuid, OtherSSHPorts: []state.SSHPort{only}, MovedSSH: only.Guest})
}
