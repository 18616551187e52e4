package boot

import (
	"context"
	"errors"
	"fmt"
	"net"

	"mctl/pkg/barrier"
	"mctl/pkg/event"
	"mctl/pkg/fabric"
	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// A Site is what the machines of a run share. It is complete before the first
// of them starts, and none of them changes it.
type Site struct {
	Hypervisor *hypervisor.Hypervisor
	Pool       hypervisor.Pool
	Platform   hypervisor.Platform
	Owner      hypervisor.Owner
	Fabric     fabric.Fabric
	Layout     fabric.Layout
	State      state.Dir
	Emit       event.Sink
}

// A Machine is one goroutine's share of a run.
type Machine struct {
	Site
	Config machinefile.Machine
	// Record is the machine as it is to be. Only this goroutine saves it.
	Record state.Machine
	// Found is the machine's state before the run.
	Found      hypervisor.State
	SharedKeys []ssh.Signer
	Warm       *Warm // nil: it boots
	// CheckClock has the clock of a guest that was running set, if it is far behind.
	CheckClock bool
}

// Up takes the machine to ready.
func (m Machine) Up(ctx context.Context, stage func(string)) (barrier.Host, error) {
	limited, cancel := context.WithTimeoutCause(ctx, m.Config.BootTimeout, errTimeout)
	defer cancel()
	err := m.up(limited, stage)
	if err != nil {
		return barrier.Host{}, m.explain(ctx, err, errors.Is(context.Cause(limited), errTimeout))
	}
	return Host(m.State, m.Fabric, m.Config, m.Record), nil
}

func (m *Machine) up(ctx context.Context, stage func(string)) error {
	if m.Warm != nil {
		if done, err := m.startWarm(ctx, stage); done {
			return err
		}
	}
	if err := m.start(ctx, stage); err != nil {
		return err
	}
	if err := m.connect(ctx); err != nil {
		return err
	}
	return m.await(ctx, stage)
}

func (m *Machine) start(ctx context.Context, stage func(string)) error {
	if m.Found.Cold() {
		if err := m.create(ctx, stage); err != nil {
			return err
		}
		m.Record.HasDisk, m.Record.Ready, m.Record.ClockBehind = true, false, false
		if err := m.State.SaveMachine(m.Record); err != nil {
			return err
		}
	}
	if m.Found == hypervisor.Running {
		return nil
	}
	stage("starting")
	m.Record.ClockBehind = !m.Found.Cold()
	return m.Hypervisor.Start(ctx, m.Record.UUID)
}

func (m *Machine) connect(ctx context.Context) error {
	fabric.ExpectSSHOn(&m.Record, m.Config.SSH.Port)
	if err := m.Fabric.Connect(ctx, &m.Record); err != nil {
		return err
	}
	// A restored snapshot, or a `mctl trust` that was cut off, may have changed the pin.
	if err := m.State.SavePin(m.Record); err != nil {
		return err
	}
	return m.State.SaveMachine(m.Record)
}

// create makes whatever is missing of the machine, and applies its edits. The
// domain comes first because its metadata is what leads back to the lab: no
// volume is ever without one.
func (m *Machine) create(ctx context.Context, stage func(string)) error {
	if m.Found == hypervisor.NotCreated {
		stage("creating")
	}
	if err := m.Hypervisor.Define(ctx, m.spec()); err != nil {
		return err
	}
	return m.makeVolumes(ctx)
}

func (m Machine) makeVolumes(ctx context.Context) error {
	image := m.Record.Image
	if err := m.Pool.EnsureDisk(ctx, m.volume(hypervisor.RootVolume), m.Record.Disk, hypervisor.Backing{Volume: image.Base, Format: image.Format}); err != nil {
		return err
	}
	for _, disk := range m.Record.Disks {
		if err := m.Pool.EnsureDisk(ctx, m.volume(hypervisor.DiskVolume(disk)), disk.Size, hypervisor.Backing{}); err != nil {
			return err
		}
	}
	if err := m.Pool.EnsureFile(ctx, m.volume(hypervisor.ConsoleVolume)); err != nil {
		return err
	}
	if image.Box {
		return nil
	}
	g, err := m.guest()
	if err != nil {
		return err
	}
	seed, err := g.Seed()
	if err != nil {
		return fmt.Errorf("making its cloud-init seed: %w", err)
	}
	return m.Pool.Write(ctx, m.volume(hypervisor.SeedVolume), seed)
}

func (m Machine) volume(part string) string { return m.Owner.Volume(m.Record.Name, part) }

func (m Machine) spec() hypervisor.Spec {
	return hypervisor.Spec{
		Machine: m.Record, Owner: m.Owner, Platform: m.Platform, Pool: m.Pool,
		Interfaces: m.Fabric.Interfaces(m.Layout.Networks, m.Record),
	}
}

func (m Machine) guest() (guest.Guest, error) {
	keys, err := m.State.Keys(m.Record.Name)
	g := guest.Guest{
		Record: m.Record, Keys: keys, SharedKeys: m.SharedKeys, Cloned: m.Warm != nil, Ready: m.Config.Ready, CloudInit: m.Config.CloudInit,
		Emit: m.Emit, CheckClock: m.CheckClock && m.Found == hypervisor.Running,
		Dial: func(ctx context.Context) (net.Conn, error) { return m.Fabric.Dial(ctx, m.Record) },
	}
	for _, peer := range m.Layout.Machines {
		// Its own name always resolves, or every sudo would wait for DNS. Rootless guests on QEMU
		// before 7.2 all have one address, at which a peer's name would lead to the guest itself.
		if peer.Name == m.Record.Name || (m.Config.ManageHosts && peer.IP != m.Record.IP) {
			ip := fabric.AddressFor(m.Record, peer)
			g.Hosts = append(g.Hosts, guest.HostEntry{IP: ip, Names: fabric.Names(peer, fabric.DomainAt(m.Layout.Networks, peer, ip))})
		}
	}
	return g, err
}

// Host returns how to reach a machine that is ready.
func Host(dir state.Dir, f fabric.Fabric, config machinefile.Machine, record state.Machine) barrier.Host {
	endpoint := f.Route(record)
	endpoint.User, endpoint.ForwardAgent = record.User, config.SSH.ForwardAgent
	endpoint.KeyFile, endpoint.KnownHostsFile = dir.KeyFile(record.Name), dir.KnownHostsFile(record.Name)
	return barrier.Host{Name: record.Name, SSH: endpoint, IP: record.IP, Networks: record.Addresses(), Doas: record.Doas}
}
