package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/usage"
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
func Ports(ctx context.Context, f Folder, targets []string) ([]Port, error) {
	l, err := Open(ctx, f, Read)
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
			if m.State.Active() && p.Host.Port() != 0 {
				ports = append(ports, Port{m.Name, string(p.Protocol), p.Host.Addr().String(), p.Host.Port(), p.Guest})
			}
		}
	}
	return ports, err
}

// OnePort returns the port that leads to one of a running machine's, which is given as 80 or 53/udp.
func OnePort(ctx context.Context, f Folder, machine, guestPort string) (Port, error) {
	if chosen, err := f.File.Select([]string{machine}); err == nil && len(chosen) > 1 {
		return Port{}, usage.Errorf("name one machine: %s", strings.Join(machinefile.Names(chosen), ", "))
	}
	ports, err := Ports(ctx, f, []string{machine})
	if err != nil {
		return Port{}, err
	}
	number, protocol, _ := strings.Cut(guestPort, "/")
	slices.SortStableFunc(ports, func(a, b Port) int { return strings.Compare(a.Protocol, b.Protocol) }) // TCP first
	for _, p := range ports {
		if fmt.Sprint(p.Guest) == number && (protocol == "" || protocol == p.Protocol) {
			return p, nil
		}
	}
	return Port{}, fmt.Errorf("no host port leads to port %s of %s: that needs the machine running, with the port under `ports`", guestPort, machine)
}
