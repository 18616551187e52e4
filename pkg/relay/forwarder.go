package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"mctl/pkg/model"
)

// bindGrace is how long a taken port is tried again. Its holder may be a
// predecessor that has yet to notice that its control socket is gone.
const bindGrace = 4 * watchInterval

type forwarderConfig struct {
	Ports []model.Port
	Guest netip.Addr
	Via   []string `json:",omitempty"`
	// Agent reaches ssh through the environment. It is here so that a helper
	// that knows only the agent of an earlier login counts as different.
	Agent string `json:",omitempty"`
}

// EnsureForwarder returns once the helper called name, in the private folder
// dir, forwards ports to guest. A helper that does just that is left alone with
// its connections; any other is replaced, or with no ports stopped.
// The label tells whoever finds one of the ports taken whose it is.
//
// If via is not empty, it is an ssh command line, such as ssh -l user -- host,
// through which each connection is made. Only TCP can go that way.
func EnsureForwarder(ctx context.Context, dir, name, label string, ports []model.Port, guest netip.Addr, via []string) error {
	if len(ports) == 0 {
		return Stop(ctx, dir, name)
	}
	if !guest.IsValid() {
		return errors.New("cannot forward ports to a machine that has no address")
	}
	c := forwarderConfig{Ports: ports, Guest: guest}
	if len(via) > 0 {
		for _, port := range ports {
			if port.Protocol == model.UDP {
				return fmt.Errorf("cannot forward %s to a remote hypervisor, because SSH carries only TCP: remove the port, or run mctl on that host", describe(port))
			}
		}
		ssh, err := exec.LookPath(via[0])
		if err != nil {
			return fmt.Errorf("ports reach a remote hypervisor through OpenSSH: %w: install its client", err)
		}
		c.Via, c.Agent = append([]string{ssh}, via[1:]...), os.Getenv("SSH_AUTH_SOCK")
	}
	return ensure(ctx, dir, name, config{Forwarder: &c, label: label})
}

// A forwarder is the loops that serve its ports, one each.
type forwarder []func(context.Context)

func openForwarder(ctx context.Context, c forwarderConfig) (forwarder, error) {
	var f forwarder
	deadline := time.Now().Add(bindGrace)
	for _, port := range c.Ports {
		loop, err := c.open(port)
		for errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(deadline) && pause(ctx, retryPause) {
			loop, err = c.open(port)
		}
		if err != nil {
			return nil, explainBind(port, err)
		}
		f = append(f, loop)
	}
	return f, nil
}

func (c forwarderConfig) open(port model.Port) (func(context.Context), error) {
	target := netip.AddrPortFrom(c.Guest, port.Guest)
	if port.Protocol == model.UDP {
		host, err := listenUDP(port.Host)
		return udpForward{host: host, target: target, idle: udpIdle, limit: udpSessions}.serve, err
	}
	dial := dialDirect
	if len(c.Via) > 0 {
		dial = jump(c.Via).dial
	}
	host, err := listenTCP(port.Host)
	return func(ctx context.Context) {
		acceptEach(ctx, host, func(client net.Conn) { forwardTCP(ctx, tcpStream{client.(*net.TCPConn)}, dial, target) })
	}, err
}

func (f forwarder) serve(ctx context.Context) {
	var wg sync.WaitGroup
	for _, loop := range f {
		wg.Go(func() { loop(ctx) })
	}
	wg.Wait()
}

func (forwarder) intact() bool { return true }
