package access

import (
	"context"

	"mctl/pkg/workspace"
)

// A Port is one that is forwarded to a machine. Its JSON form is a contract.
type Port struct {
	Machine  string `json:"machine"`
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
	Host     uint16 `json:"host"`
	Guest    uint16 `json:"guest"`
}

// Ports returns the ports that are forwarded to running machines.
func Ports(ctx context.Context, f workspace.Folder, targets []string) ([]Port, error) {
	l, err := open(ctx, f)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	chosen, err := l.Choose(targets)
	ports := []Port{}
	for _, m := range chosen {
		if lost := l.DeadHelper(m); lost != "" {
			l.Emit.Warn("%s: %s", m.Name, lost)
		}
		for _, p := range m.Record.Ports {
			if m.State.Active() {
				ports = append(ports, Port{m.Name, string(p.Protocol), p.Host.Addr().String(), p.Host.Port(), p.Guest})
			}
		}
	}
	return ports, err
}
