package incus

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/ssh"
)

const (
	// An attempt to connect starts a process in the guest, so a failed one is followed by a pause.
	dialPause    = 300 * time.Millisecond
	dialPatience = 20 * time.Second
)

func (l lab) Connect(ctx context.Context, m *model.Spec) error {
	mtus, err := l.mtus(ctx, *m)
	if err != nil {
		return err
	}
	m.Private = private{Member: l.member(*m), MTUs: mtus}.encode()
	return l.Forward(ctx, m, append(l.e.pipeCommand(l.name(*m)), network.Target))
}

// mtus returns those of a VM's NICs that are smaller than usual. Incus tells a VM only by DHCP, which not every
// guest heeds, and a tunnel drops a packet that is too large.
func (l lab) mtus(ctx context.Context, m model.Spec) (map[string]int, error) {
	mtus := map[string]int{}
	if m.Kind == model.Container {
		return mtus, nil
	}
	const usual = 1500
	return mtus, l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		for name, device := range i.Devices {
			if !isOwnNIC(name) {
				continue
			}
			network, err := api.Get[api.NetworkState](ctx, l.e.api, api.At("networks", cmp.Or(device["network"], device["parent"]), "state").On(l.member(m)))
			if err != nil {
				return err
			}
			if network.MTU > 0 && network.MTU < usual {
				mtus[device["hwaddr"]] = network.MTU
			}
		}
		return nil
	})
}

func (l lab) Connection(m model.Spec) engine.Connection {
	kept := readPrivate(m)
	endpoint := ssh.Endpoint{Host: m.IP.String(), Port: int(m.GuestSSHPort()), Proxy: shellescape.QuoteCommand(l.e.pipeCommand(l.name(m)))}
	return engine.Connection{SSH: endpoint, Member: kept.Member, MTUs: kept.MTUs, Relayed: l.isHere(m)}
}

// isHere reports whether a machine runs on this host. Each member is the gateway of its own guests.
func (l lab) isHere(m model.Spec) bool {
	return l.e.isLocal() && (!l.e.clustered() || l.member(m) == l.e.server.Environment.Name)
}

func (l lab) relayHost(ctx context.Context, layout model.Topology, services network.HostServices) error {
	if !slices.ContainsFunc(layout.Machines, l.isHere) {
		return l.StopHostRelay(ctx)
	}
	management, _ := ipam.Find(layout.Networks, model.Management)
	return l.RelayHost(ctx, services, network.Entrance{Subnet: management.CIDR})
}

func (l lab) Dial(ctx context.Context, m model.Spec) (net.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	conn, err := dialPipe(limited, l.e.api, l.name(m), netip.AddrPortFrom(m.IP, m.GuestSSHPort()))
	if err == nil {
		return conn, nil
	}
	if limited.Err() != nil {
		err = ssh.ErrNoAnswer
	}
	pause := dialPause
	if m.Kind != model.Container { // which takes longer to boot
		pause *= 3
	}
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return nil, fmt.Errorf("%s: %w", m.IP, err)
}

func (l lab) execute(ctx context.Context, m model.Spec, script string) (output string, err error) {
	err = l.e.api.Do(ctx, l.member(m), func(ctx context.Context) error {
		p, err := l.e.api.Exec(ctx, l.name(m), "sh", "-s")
		if err != nil {
			return err
		}
		defer p.Close()
		defer context.AfterFunc(ctx, func() { p.Close() })()
		go func() {
			_, _ = io.WriteString(p, script) // if the shell has gone, its status says so
			_ = p.CloseWrite()
		}()
		text, err := io.ReadAll(p)
		if err != nil {
			return err
		}
		output = string(text)
		status, stderr, err := p.Wait(ctx)
		if status != 0 {
			return &ssh.ExitError{Status: status, Detail: stderr}
		}
		return err
	})
	return output, err
}

func (l lab) Log(ctx context.Context, m model.Spec, offset int64) ([]byte, int64, error) {
	var text []byte
	err := l.e.api.Do(ctx, l.member(m), func(ctx context.Context) (err error) {
		if text, err = l.e.api.Read(ctx, l.path(m, "console")); api.IsNotFound(err) {
			return nil // it has never run
		}
		return err
	})
	size := int64(len(text))
	if offset < 0 {
		offset = max(0, size+offset)
	}
	return text[min(offset, size):], size, err
}

func (l lab) Hints(ctx context.Context, m model.Spec, s engine.Symptoms) []string {
	switch {
	case s.CutOff:
		return []string{fmt.Sprintf("A lab's own networks cross the members as VXLAN: UDP port %d, to the multicast group %s and between the members. "+
			"Let that pass, name the interface that carries it in incus.interface, or keep the lab on one member with `host`.", tunnelPort, tunnelGroup)}
	case l.lacksAddress(ctx, m):
		return []string{"It got no address by DHCP. Either its image asks for none, or a firewall on its host drops the request. " + firewallAdvice(firewalls)}
	case s.TimedOut && m.Kind != model.Container && s.NeverLoggedIn:
		return []string{"mctl reaches a VM through Incus's agent. A cloud image gets that from cloud-init, and needs systemd and a kernel with vsock."}
	}
	if err := l.e.checkFirewall(); err != nil && s.NeverLoggedIn {
		return []string{"Note that " + err.Error()}
	}
	return nil
}
