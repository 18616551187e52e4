package fakevirt

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// addForward is the monitor's hostfwd_add, for a rule such as tcp:127.0.0.1:2222-:22. It knows only SSH.
func (d *Daemon) addForward(dom *domain, rule string) (answer string) {
	g := dom.guest
	if !g.userNet {
		return "Unrecognized netdev id"
	}
	host, isTCP := strings.CutPrefix(rule, "tcp:")
	host, toSSH := strings.CutSuffix(host, "-:22")
	if !isTCP || !toSSH {
		return "fakevirt forwards only to SSH"
	}
	var listener net.Listener
	if err := d.Beside(func() (err error) {
		listener, err = net.Listen("tcp4", host)
		return err
	}); err != nil {
		return fmt.Sprintf("Could not set up host forwarding rule '%s'", rule)
	}
	g.forwards = append(g.forwards, listener)
	d.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			d.serving.Go(func() {
				defer conn.Close()
				d.serveSSH(conn, func() *domain { return dom })
			})
		}
	})
	return ""
}

// userNetTable is the monitor's `info usernet`.
func (g *guest) userNetTable() string {
	if !g.userNet {
		return ""
	}
	table := "Hub 0 (hostnet0):\r\n  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r\n"
	row := func(state string, host net.Addr) {
		address := netip.MustParseAddrPort(host.String())
		table += fmt.Sprintf("  TCP[%s] 9 %s %d 10.0.2.15 22 0 0\r\n", state, address.Addr(), address.Port())
	}
	for _, listener := range g.forwards {
		row("HOST_FORWARD", listener.Addr())
	}
	for conn := range g.conns {
		row("ESTABLISHED", conn.LocalAddr())
	}
	return table
}

// removeUserNet is the monitor's netdev_del.
func (g *guest) removeUserNet() {
	for _, listener := range g.forwards {
		_ = listener.Close()
	}
	g.userNet, g.forwards = false, nil
}
