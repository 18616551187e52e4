package enginetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mctl/pkg/engine"
	"mctl/pkg/guest/guesttest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/ssh"
)

// A lab is the engine.Lab of the engine in memory.
type lab struct {
	e     *Memory
	label engine.Label
}

func (l lab) part(machine, name string) part { return part{l.label.ID, machine, name} }

func (l lab) has(machine, name string) bool {
	_, exists := l.e.disks[l.part(machine, name)]
	return exists
}

// on is Memory.change for a machine, and does nothing if that does not exist.
func (l lab) on(ctx context.Context, verb string, record model.Spec, work func(*machine) error) error {
	return l.e.change(ctx, verb+" "+record.Name, func() error {
		if m := l.e.machines[record.UUID]; m != nil {
			return work(m)
		}
		return nil
	})
}

// shift takes a machine to a state, if it is in one of the others.
func (l lab) shift(ctx context.Context, verb string, record model.Spec, to model.State, from ...model.State) error {
	return l.on(ctx, verb, record, func(m *machine) error {
		if slices.Contains(from, m.State) {
			m.become(to)
		}
		return nil
	})
}

func (l lab) Inspect(_ context.Context, records []model.Spec) (map[string]engine.Condition, error) {
	l.e.mu.Lock()
	defer l.e.mu.Unlock()
	conditions := map[string]engine.Condition{}
	for _, record := range records {
		c := engine.Condition{RootDiskGone: !l.has(record.Name, rootDisk), ImageGone: l.e.images[record.Image.Base] == nil}
		for _, disk := range record.Disks {
			if !l.has(record.Name, diskPrefix+disk.Serial) {
				c.DisksGone = append(c.DisksGone, disk.Serial)
			}
		}
		if c.RootDiskGone || c.ImageGone || len(c.DisksGone) > 0 {
			c.CannotSuspend = "a disk was removed"
		}
		if m := l.e.machines[record.UUID]; m != nil && m.unplugged {
			c.LostNetworks = []string{"management"}
		}
		conditions[record.Name] = c
	}
	for p := range l.e.disks {
		c := conditions[p.machine]
		if p.lab == l.label.ID {
			c.Parts, c.RootDiskGone = append(c.Parts, p.name), !l.has(p.machine, rootDisk)
			conditions[p.machine] = c
		}
	}
	return conditions, nil
}

func (l lab) Relabel(ctx context.Context) error {
	return l.e.change(ctx, "relabel", func() error {
		for _, m := range l.e.machines {
			if m.Label.ID == l.label.ID {
				m.Label = l.label
			}
		}
		l.setNetworks(l.e.networks[l.label.ID].networks)
		return nil
	})
}

func (l lab) EnsureImage(ctx context.Context, machine string, image engine.Image) (string, error) {
	name := engine.ShortDigest(image.Digest)
	return name, l.e.change(ctx, "upload image", func() error {
		l.e.disks[l.part(machine, claimOn+name)] = nil
		if l.e.images[name] != nil {
			return nil
		}
		source, err := image.Open()
		if err != nil {
			return err
		}
		defer source.Close()
		data, err := io.ReadAll(source)
		l.e.images[name] = guesttest.Files{}
		maps.Copy(l.e.images[name], guesttest.FilesOn(data))
		return err
	})
}

func (l lab) Create(ctx context.Context, spec engine.Definition) error {
	if err := l.create(ctx, spec); err != nil || spec.From.ID == "" {
		return err
	}
	return l.restore(ctx, spec)
}

func (l lab) create(ctx context.Context, spec engine.Definition) error {
	record := spec.Machine
	return l.e.change(ctx, "create "+record.Name, func() error {
		if l.e.machines[record.UUID] == nil {
			l.e.machines[record.UUID] = &machine{Machine: engine.Machine{Name: record.Name, ID: record.UUID, Label: l.label, State: model.Stopped}}
		}
		l.e.machines[record.UUID].spec = spec
		if l.e.images[record.Image.Base] == nil {
			return errors.New("its image is missing")
		}
		if !l.has(record.Name, rootDisk) {
			l.e.disks[l.part(record.Name, rootDisk)] = maps.Clone(l.e.images[record.Image.Base])
		}
		for _, disk := range record.Disks {
			l.e.disks[l.part(record.Name, diskPrefix+disk.Serial)] = nil
		}
		return nil
	})
}

func (l lab) Start(ctx context.Context, record model.Spec) error {
	return l.e.change(ctx, "start "+record.Name, func() error {
		m, files := l.e.machines[record.UUID], l.e.disks[l.part(record.Name, rootDisk)]
		if m == nil || (files == nil && !m.State.Active()) {
			return errors.New("it is not created")
		}
		if m.State.Cold() {
			m.console = record.Name + " login:\n"
			if files.HasCloudInit() {
				if err := files.CloudInit(m.spec.Seed); err != nil {
					return err
				}
			}
		}
		m.become(model.Running)
		return nil
	})
}

// Shutdown is heard only by a guest that has booted.
func (l lab) Shutdown(ctx context.Context, record model.Spec) error {
	return l.on(ctx, "shut down", record, func(m *machine) error {
		if m.State == model.Running && l.e.disks[l.part(record.Name, rootDisk)].HasHostKey() {
			m.become(model.Stopped)
		}
		return nil
	})
}

func (l lab) PowerOff(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, "power off", m, model.Stopped, model.Running, model.Paused, model.Suspended)
}

func (l lab) Remove(ctx context.Context, record model.Spec, parts []string) error {
	return l.e.change(ctx, "remove "+record.Name, func() error {
		if m := l.e.machines[record.UUID]; m != nil {
			m.become(model.Stopped)
		}
		for _, name := range parts {
			delete(l.e.disks, l.part(record.Name, name))
			delete(l.e.under, l.part(record.Name, name))
		}
		delete(l.e.machines, record.UUID)
		return nil
	})
}

func (l lab) Connect(_ context.Context, m *model.Spec) error {
	if len(m.Ports) == 0 || l.e.Before == nil {
		return nil
	}
	return l.e.Before("forward ports to " + m.Name)
}

func (l lab) Connection(m model.Spec) engine.Connection {
	if l.e.loopback != nil {
		return engine.Connection{SSH: l.e.loopback.endpoint(l, m)}
	}
	return engine.Connection{SSH: ssh.Endpoint{Host: m.IP.String(), Port: int(m.GuestSSHPort())}}
}

// Dial returns one end of a socket pair. net.Pipe would not do, as both sides of SSH speak first.
func (l lab) Dial(_ context.Context, record model.Spec) (net.Conn, error) {
	l.e.mu.Lock()
	defer l.e.mu.Unlock()
	m, files := l.e.machines[record.UUID], l.e.disks[l.part(record.Name, rootDisk)]
	if m == nil || m.State != model.Running || m.unplugged || !files.HasHostKey() || record.MovedSSH != 0 {
		return nil, ssh.ErrNoAnswer
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "ssh")
		defer file.Close()
		if ends[i], err = net.FileConn(file); err != nil {
			return nil, err
		}
	}
	server := guesttest.Server{Files: files, Roots: l.e.roots, MACs: []string{record.MAC}, Pause: func() {}, Do: func(_ string, work func()) error {
		l.e.locked(work)
		return nil
	}}
	for _, nic := range m.spec.Machine.NICs {
		server.MACs = append(server.MACs, nic.MAC)
	}
	config := server.Config()
	m.conns = append(m.conns, ends[1])
	l.e.serving.Go(func() {
		defer ends[1].Close()
		server.Serve(ends[1], config)
	})
	return ends[0], nil
}

func (l lab) State(ctx context.Context, record model.Spec) (model.State, error) {
	current := model.NotCreated
	l.e.locked(func() {
		if m := l.e.machines[record.UUID]; m != nil {
			current = m.State
		}
	})
	return current, ctx.Err()
}

func (lab) WhyNotRunning(_ context.Context, _ model.Spec, s model.State) string {
	return "it is " + string(s)
}

func (l lab) WatchBoot(ctx context.Context, m model.Spec) error {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if current, _ := l.State(ctx, m); current != model.Running {
			return errors.New(l.WhyNotRunning(ctx, m, current))
		}
	}
	return nil
}

// Activity finds a sign of life at each look, as a guest in memory cannot freeze.
func (lab) Activity(_ context.Context, _ model.Spec, last engine.Activity) (engine.Activity, error) {
	last.PacketsSent++
	return last, nil
}

func (l lab) Log(_ context.Context, record model.Spec, offset int64) (text []byte, size int64, _ error) {
	l.e.locked(func() {
		if m := l.e.machines[record.UUID]; m != nil {
			text = []byte(m.console)
		}
	})
	size = int64(len(text))
	if offset < 0 {
		offset = max(0, size+offset)
	}
	return text[min(offset, size):], size, nil
}

func (lab) Hints(context.Context, model.Spec, engine.Symptoms) []string { return nil }

func (l lab) Survey(context.Context, []machinefile.Network) (ipam.Host, error) {
	l.e.mu.Lock()
	defer l.e.mu.Unlock()
	host := ipam.Host{LabID: l.label.ID, MaxNetworks: machinefile.MaxNICs, Own: map[string]netip.Prefix{}}
	for id, lab := range l.e.networks {
		for _, n := range lab.networks {
			if id == l.label.ID {
				host.Own[n.Name] = n.CIDR
			} else if !l.e.SeparateNetworks {
				host.Claims = append(host.Claims, ipam.Claim{Subnet: n.CIDR, Holder: "the lab in " + lab.label.Path, Firm: true})
			}
		}
	}
	return host, nil
}

func (l lab) setNetworks(networks []model.Network) {
	l.e.networks[l.label.ID] = labNetworks{l.label, networks}
	if len(networks) == 0 {
		delete(l.e.networks, l.label.ID)
	}
}

func (l lab) EnsureNetworks(ctx context.Context, layout model.Topology) error {
	return l.e.change(ctx, "ensure networks", func() error {
		for _, n := range layout.Networks {
			for id, other := range l.e.networks {
				if id != l.label.ID && !l.e.SeparateNetworks && slices.ContainsFunc(other.networks, func(held model.Network) bool { return held.CIDR.Overlaps(n.CIDR) }) {
					return engine.ErrSubnetTaken
				}
			}
			if _, exists := ipam.Find(l.e.networks[l.label.ID].networks, n.Name); !exists {
				l.setNetworks(append(l.e.networks[l.label.ID].networks, n))
			}
		}
		return nil
	})
}

func (l lab) RemoveNetworks(ctx context.Context, keep ...model.Network) error {
	return l.e.change(ctx, "remove networks", func() error {
		l.setNetworks(slices.DeleteFunc(l.e.networks[l.label.ID].networks, func(n model.Network) bool {
			_, kept := ipam.Find(keep, n.Name)
			return !kept
		}))
		return nil
	})
}

// CheckPorts knows only the ports of the engine's own machines, as it forwards none.
func (l lab) CheckPorts(starting, stopping []model.Spec) (err error) {
	l.e.mu.Lock()
	defer l.e.mu.Unlock()
	for _, holder := range l.e.machines {
		if !holder.State.Active() || slices.ContainsFunc(stopping, func(m model.Spec) bool { return m.UUID == holder.ID }) {
			continue
		}
		for _, m := range starting {
			for _, port := range m.Ports {
				if slices.ContainsFunc(holder.spec.Machine.Ports, func(held model.Port) bool { return held.Host == port.Host && !port.Auto }) {
					err = errors.Join(err, fmt.Errorf("%s: %s is taken by %s", m.Name, port.Host, holder.Name))
				}
			}
		}
	}
	return err
}

func (lab) DeadHelper(model.Spec) string { return "" }
