package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"mctl/pkg/model"

	"github.com/digitalocean/go-libvirt"
)

// userNetdev is what QEMU calls the first NIC's network. The name is libvirt's.
const userNetdev = "hostnet0"

// ErrPortTaken says that QEMU could not bind a port.
var ErrPortTaken = errors.New("the port is taken")

// A UserNet is what QEMU's user-mode network of one domain holds.
type UserNet struct {
	Forwards []model.Port
	// Answered holds the guest's TCP ports that have accepted a connection.
	Answered []uint16
	// Pending counts the connections that QEMU is still offering to the guest.
	Pending int
}

// monitor runs a command in QEMU's human monitor. libvirt cannot forward ports
// of a user-mode network itself.
func (h *Hypervisor) monitor(ctx context.Context, id, what, command string) (string, error) {
	const humanMonitor = 1
	return askDomain(ctx, h, id, what, func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (string, error) {
		answer, err := l.QEMUDomainMonitorCommand(handle, command, humanMonitor)
		return strings.TrimSpace(answer), err
	})
}

// UserNet returns the state of a running domain's user-mode network.
func (h *Hypervisor) UserNet(ctx context.Context, id string) (UserNet, error) {
	table, err := h.monitor(ctx, id, "asking for its ports", "info usernet")
	return parseUserNet(table), err
}

func parseUserNet(table string) UserNet {
	var u UserNet
	for line := range strings.Lines(table) {
		// Protocol[State], descriptor, source address and port, then the destination's.
		columns := strings.Fields(line)
		if len(columns) < 6 {
			continue
		}
		host, _ := netip.ParseAddrPort(strings.Replace(columns[2], "*", "0.0.0.0", 1) + ":" + columns[3])
		guest, _ := strconv.ParseUint(columns[5], 10, 16)
		switch columns[0] {
		case "TCP[HOST_FORWARD]":
			u.Forwards = append(u.Forwards, model.Port{Host: host, Guest: uint16(guest), Protocol: model.TCP})
		case "UDP[HOST_FORWARD]":
			u.Forwards = append(u.Forwards, model.Port{Host: host, Guest: uint16(guest), Protocol: model.UDP})
		case "TCP[SYN_SENT]":
			u.Pending++
		case "TCP[ESTABLISHED]":
			u.Answered = append(u.Answered, uint16(guest))
		}
	}
	return u
}

// Forward has QEMU hold a host port for a running domain, until that stops.
func (h *Hypervisor) Forward(ctx context.Context, id string, port model.Port) error {
	what := "forwarding " + port.String()
	answer, err := h.monitor(ctx, id, what, fmt.Sprintf("hostfwd_add %s %s:%s-:%d", userNetdev, port.Protocol, port.Host, port.Guest))
	switch {
	case err != nil || answer == "":
		return err
	case strings.Contains(answer, "Could not set up"):
		return fmt.Errorf("%s: %w", what, ErrPortTaken)
	}
	return fmt.Errorf("%s: %s", what, answer)
}
