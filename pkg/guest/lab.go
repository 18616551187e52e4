package guest

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/fault"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A Lab is the way to one lab's guests. It is never changed, so any goroutine may use it.
type Lab struct {
	File   *machinefile.Lab
	State  state.Dir
	Engine engine.Guests
	Info   engine.Info
	Layout ipam.Layout
	Emit   event.Sink
}

// A Host is how a machine is reached.
type Host struct {
	Name     string
	SSH      ssh.Endpoint
	IP       netip.Addr            // its management address
	Networks map[string]netip.Addr // its address on each of the lab's networks
	Ports    []model.Port          // those that are forwarded to it
	Doas     bool                  // it has doas in place of sudo
	// Networks6 has its IPv6 addresses likewise, and IP6 the first of them. Most machines have none.
	Networks6 map[string]netip.Addr
	IP6       netip.Addr
}

// Host returns how to reach the machine of a record.
func (l Lab) Host(record state.Machine) Host {
	config, _ := l.File.Machine(record.Name)
	endpoint := l.Engine.Connection(record.Spec).SSH
	endpoint.User, endpoint.ForwardAgent = record.User, config.SSH.ForwardAgent
	endpoint.KeyFile, endpoint.KnownHostsFile = l.State.KeyFile(record.Name), l.State.KnownHostsFile(record.Name)
	ports := slices.DeleteFunc(slices.Clone(record.Ports), func(port model.Port) bool { return port.Host.Port() == 0 })
	return Host{
		Name: record.Name, SSH: endpoint, IP: record.IP, Networks: record.Addresses(), Ports: ports, Doas: record.Doas,
		Networks6: record.Addresses6(), IP6: record.IP6(),
	}
}

// Guest returns a running machine's guest, as its record has it now.
func (l Lab) Guest(name string) (Guest, error) {
	record, err := l.State.Machine(name)
	if err != nil {
		return Guest{}, err
	}
	return l.guest(record)
}

func (l Lab) guest(record state.Machine) (Guest, error) {
	keys, err := l.State.Keys(record.Name)
	offset := fault.ClockOffset(fault.Recorded(l.State), record.Name)
	return Guest{Record: record, Keys: keys, Engine: l.Engine, ClockOffset: offset, Dial: func(ctx context.Context) (net.Conn, error) {
		conn, _, err := l.dialEach(ctx, record)
		return conn, err
	}}, err
}

// Login connects to a running machine.
func (l Lab) Login(ctx context.Context, name string) (*ssh.Client, error) {
	g, err := l.Guest(name)
	if err != nil {
		return nil, err
	}
	return g.Login(ctx)
}

// Flush has a running guest write to its disks what it has only in memory.
func (l Lab) Flush(ctx context.Context, name string) error {
	return l.During(ctx, name, func(ctx context.Context) error {
		client, err := l.Login(ctx, name)
		if err != nil {
			return err
		}
		defer client.Close()
		_, err = client.Output(ctx, "sync", "")
		return err
	})
}

// AwaitReady takes a machine that has rebooted through the readiness checks once more.
func (l Lab) AwaitReady(ctx context.Context, name string) error {
	record, err := l.State.Machine(name)
	if err == nil {
		record.Ready = false
		_, err = l.Machine(record).Check(ctx, func(string) {})
	}
	return err
}
