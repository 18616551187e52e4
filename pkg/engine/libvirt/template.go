package libvirt

import (
	"context"
	"net/netip"
	"slices"

	"github.com/google/uuid"

	"mctl/pkg/engine"
	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/ipam"
	"mctl/pkg/model"
)

// A template is an engine.Template.
type template struct {
	engine.Guests
	own    lab // of the template's machine alone
	clones lab
	files  hypervisor.Template
	record model.Spec
}

func (l lab) Template(ctx context.Context, m model.Spec, recipe string) (engine.Template, string, error) {
	domain, err := l.domainSpec(ctx, engine.Spec{Machine: m})
	if err != nil {
		return nil, "", err
	}
	if why := whyCold(m, domain.Platform); why != "" {
		return nil, why, nil
	}
	record := shape(m)
	files, err := domain.Pool.Template(ctx, record, domain.Platform, recipe)
	if err != nil {
		return nil, "", err
	}
	record.UUID = uuid.NewSHA1(uuid.Nil, []byte(files.Name())).String()
	own := lab{engine: l.engine, hv: l.hv, owner: files.Owner(), wiring: solitary{userMode{hv: l.hv}}}
	own.owner.Storage = l.owner.Storage
	return template{Guests: own, own: own, clones: l, files: files, record: record}, "", nil
}

// whyCold says why a new machine cannot start warm, or nothing.
func whyCold(m model.Spec, platform hypervisor.Platform) string {
	switch {
	case m.Image.VirtualBox:
		return "a VirtualBox box may lack the virtio drivers that a warm start needs"
	case len(m.Bases()) > 1:
		return "its box has several disks"
	case m.CloudInit != "":
		return "its cloud_init has to run in a boot of its own"
	case !m.Image.Box && slices.ContainsFunc(m.NICs, func(nic model.NIC) bool { return nic.Configure && !nic.Address.IsValid() }):
		return "cloud-init would wait for a DHCP server that a template cannot reach"
	}
	return whyNoMemory(m, platform)
}

// whyNoMemory says why a machine's memory cannot be the start of another's, or nothing.
func whyNoMemory(m model.Spec, platform hypervisor.Platform) string {
	switch {
	case platform.UEFI(m.Firmware):
		return "UEFI keeps variables outside the saved memory"
	case len(m.Shares) > 0:
		return "libvirt cannot save a machine with a virtiofs folder"
	case m.Nested:
		return "the state of nested virtualization does not restore reliably"
	}
	return ""
}

// shape returns all of a machine that is fixed by the time it has booted. Its MACs and addresses
// are ones that no clone has, and all of one length, so that none is found inside another.
func shape(m model.Spec) model.Spec {
	const name = hypervisor.TemplateMachine
	s := model.Spec{
		Name: name, Hostname: name, User: m.User, Firmware: m.Firmware,
		Image: model.Image{Digest: m.Image.Digest, Box: m.Image.Box, Base: m.Image.Base, Format: m.Image.Format, Size: m.Image.Size,
			SizeOverstated: m.Image.SizeOverstated, NeedsAVX2: m.Image.NeedsAVX2},
		CPUs: m.CPUs, Memory: m.Memory, CPUModel: m.CPUModel, Disk: m.Disk, Disks: m.Disks, Interface: m.Interface,
		MAC: ipam.MAC(name, model.Management, ""), IP: netip.MustParseAddr(userIP), NICs: make([]model.NIC, len(m.NICs)),
	}
	for i, nic := range m.NICs {
		// The range is set aside for tests, and .122 is a host's in any subnet.
		ip := netip.AddrFrom4([4]byte{198, 18, byte(100 + i), 122})
		s.NICs[i].MAC, s.NICs[i].Interface = ipam.MAC(name, model.Management, ip.String()), nic.Interface
		// A box's NICs are set up in the clone, and a cloud image's only renamed there.
		if nic.Configure && !m.Image.Box {
			s.NICs[i].Configure, s.NICs[i].Address = true, netip.PrefixFrom(ip, nic.Address.Bits())
		}
	}
	return s
}

// solitary wires a template's machine, which is of no lab. On every backend its first NIC is on
// QEMU's user-mode network, and its others lead nowhere.
type solitary struct{ userMode }

func (s solitary) interfaces(_ []model.Network, m model.Spec) []hypervisor.Interface {
	interfaces := []hypervisor.Interface{{MAC: m.MAC, ViaHub: true}}
	for _, nic := range m.NICs {
		further := hypervisor.Interface{MAC: nic.MAC, Unplugged: true}
		if s.hv.Address().Backend == hypervisor.Rootless {
			further.MTU = switchMTU // saved memory loads only into a NIC with the same features
		}
		interfaces = append(interfaces, further)
	}
	return interfaces
}

func (t template) Name() string                               { return t.files.Name() }
func (t template) Machine() model.Spec                        { return t.record }
func (t template) Complete(ctx context.Context) (bool, error) { return t.files.Complete(ctx) }
func (t template) Lock(ctx context.Context) (func(), error)   { return t.files.Lock(ctx) }
func (t template) Save(ctx context.Context) error             { return t.files.Save(ctx, t.record.UUID) }
func (t template) Remove(ctx context.Context) error           { return t.files.Remove(ctx) }

func (t template) Boot(ctx context.Context, seed map[string][]byte) (func(), error) {
	spec := engine.Spec{Machine: t.record, Seed: seed}
	domain, err := t.own.domainSpec(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := t.own.makeVolumes(ctx, domain.Pool, spec, ""); err != nil {
		return nil, err
	}
	if err := domain.Pool.Write(ctx, t.own.volume(t.record, hypervisor.MailboxVolume), make([]byte, engine.MailboxSize)); err != nil {
		return nil, err
	}
	domain.Mailbox = hypervisor.MailboxToWrite
	return t.files.Boot(ctx, domain)
}

func (t template) ReadMailbox(ctx context.Context) ([]byte, error) {
	content, _, err := t.own.read(ctx, t.own.volume(t.record, hypervisor.MailboxVolume), 0)
	return content, err
}

func (t template) Clone(ctx context.Context, spec engine.Spec, mailbox []byte) error {
	domain, err := t.clones.domainSpec(ctx, spec)
	if err != nil {
		return err
	}
	return t.files.Clone(ctx, domain, mailbox)
}

func (t template) UndoClone(ctx context.Context, m model.Spec) error {
	if err := t.clones.PowerOff(ctx, m); err != nil {
		return err
	}
	return t.clones.removeVolumes(ctx, t.clones.volume(m, hypervisor.RootVolume))
}
