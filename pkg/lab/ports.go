package lab

import "context"

// A Port is one that is forwarded to a machine. Its JSON form is a contract.
type Port struct {
	Machine  string `json:"machine"`
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
	Host     uint16 `json:"host"`
	Guest    uint16 `json:"guest"`
}

// Ports returns the ports that are forwarded to running machines.
func (l *Lab) Ports(ctx context.Context, targets []string) ([]Port, error) {
	if err := l.open(ctx, read); err != nil {
		return nil, err
	}
	chosen, err := l.choose(targets)
	ports := []Port{}
	for _, m := range chosen {
		if lost := l.deadHelper(m); lost != "" {
			l.warn("%s: %s", m.name, lost)
		}
		for _, p := range m.record.Ports {
			if m.state.Active() {
				ports = append(ports, Port{m.name, string(p.Protocol), p.Host.Addr().String(), p.Host.Port(), p.Guest})
			}
		}
	}
	return ports, err
}
