package machinefile

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/model"
)

// parsePort reads [[address:][host]:]guest[/protocol], and adds offset to the host port if there is one.
func parsePort(text string, offset int) (model.Port, error) {
	port := model.Port{Protocol: model.TCP}
	rest, protocol, found := strings.Cut(strings.TrimSpace(text), "/")
	if found {
		port.Protocol = model.Protocol(strings.ToLower(protocol))
	}
	if port.Protocol != model.TCP && port.Protocol != model.UDP {
		return model.Port{}, fmt.Errorf("the protocol in %s must be tcp or udp", quote(text))
	}
	fields := strings.Split(rest, ":")
	if len(fields) == 1 {
		fields = []string{"", rest}
	}
	last := len(fields) - 1
	if port.Auto = fields[last-1] == ""; port.Auto {
		fields[last-1], offset = "0", 0
	}
	host, hostErr := strconv.ParseUint(fields[last-1], 10, 16)
	guest, guestErr := strconv.ParseUint(fields[last], 10, 16)
	if hostErr != nil || guestErr != nil || (host == 0 && !port.Auto) || guest == 0 {
		return model.Port{}, fmt.Errorf("the ports in %s must be numbers from 1 to 65535", quote(text))
	}
	counted := int(host) + offset
	if counted > math.MaxUint16 {
		return model.Port{}, fmt.Errorf("the host port in %s counts up past 65535", quote(text))
	}
	address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if last > 1 {
		parsed, err := netip.ParseAddrPort(strings.Join(fields[:last], ":"))
		if err != nil || parsed.Addr().Zone() != "" {
			return model.Port{}, fmt.Errorf("the address in %s must be an IP address, such as 0.0.0.0 or [::1]", quote(text))
		}
		address = parsed.Addr().Unmap()
	}
	port.Host, port.Guest = netip.AddrPortFrom(address, uint16(counted)), uint16(guest)
	return port, nil
}

// resolvePorts gives the machines their ports, each host port to one only.
func (l *loader) resolvePorts(machines []*machineSpec) {
	type socket struct {
		port     uint16
		protocol model.Protocol
	}
	type holder struct {
		address netip.Addr
		machine string
	}
	held := map[socket][]holder{}
	for _, m := range machines {
	ports:
		for _, p := range m.ports {
			s, address := socket{p.value.Host.Port(), p.value.Protocol}, p.value.Host.Addr()
			if p.value.Auto {
				if slices.Contains(m.Ports, p.value) {
					l.addf(&p.node.place, "%s already has a free host port for its port %d", m.Name, p.value.Guest)
				}
				m.Ports = append(m.Ports, p.value)
				continue
			}
			for _, other := range held[s] {
				if other.address == address || other.address.IsUnspecified() || address.IsUnspecified() {
					l.addf(&p.node.place, "%s cannot have the host port %d/%s: it is already forwarded to %s", m.Name, s.port, s.protocol, other.machine)
					continue ports
				}
			}
			held[s] = append(held[s], holder{address, m.Name})
			m.Ports = append(m.Ports, p.value)
		}
	}
}
