package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"

	"mctl/pkg/fabric"
	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// A Template is what a machine starts warm from, and the machine that it was saved from.
type Template struct {
	hypervisor.Template
	Record state.Machine
}

// WhyCold says why a new machine cannot start warm, or nothing.
func WhyCold(m state.Machine, platform hypervisor.Platform) string {
	switch {
	case m.CloudInit != "":
		return "its cloud_init has to run in a boot of its own"
	case platform.UEFI(m.Firmware):
		return "UEFI keeps variables outside the saved memory"
	case len(m.Shares) > 0:
		return "libvirt cannot save a machine with a virtiofs folder"
	case m.Nested:
		return "the state of nested virtualization does not restore reliably"
	case !m.Image.Box && slices.ContainsFunc(m.NICs, func(nic state.NIC) bool { return nic.Configure && !nic.Address.IsValid() }):
		return "cloud-init would wait for a DHCP server that a template cannot reach"
	}
	return ""
}

// shape returns all of a machine that is settled by the time it has booted.
func shape(m state.Machine) state.Machine {
	s := state.Machine{
		Name: hypervisor.TemplateMachine, Hostname: hypervisor.TemplateMachine, User: m.User, Firmware: m.Firmware,
		Image: state.Image{Digest: m.Image.Digest, Box: m.Image.Box, Base: m.Image.Base, Format: m.Image.Format, Size: m.Image.Size,
			SizeOverstated: m.Image.SizeOverstated, NeedsAVX2: m.Image.NeedsAVX2},
		CPUs: m.CPUs, Memory: m.Memory, CPUModel: m.CPUModel, Disk: m.Disk, Disks: m.Disks,
		NICs: make([]state.NIC, len(m.NICs)),
	}
	for i, nic := range m.NICs {
		// A box's NICs are set up in the clone, and a cloud image's only renamed there.
		if nic.Configure && !m.Image.Box {
			s.NICs[i] = state.NIC{Configure: true, Address: nic.Address}
		}
	}
	fabric.StandIn(&s)
	return s
}

// TemplateFor returns the template, which need not exist yet, for a new machine.
func (s Site) TemplateFor(ctx context.Context, m state.Machine) (Template, error) {
	record := shape(m)
	t, err := s.Pool.Template(ctx, record, s.Platform, guest.Recipe())
	if err != nil {
		return Template{}, err
	}
	record.UUID = uuid.NewSHA1(uuid.Nil, []byte(t.Name())).String()
	return Template{t, record}, nil
}

// MakeTemplate boots and saves a template for the machine, unless another process
// gets there first.
func (m Machine) MakeTemplate(ctx context.Context, t Template, runtime state.Runtime, stage func(string)) error {
	unlock, err := t.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if whole, err := t.Whole(ctx); whole || err != nil {
		return err
	}
	if err := t.Remove(ctx); err != nil {
		return err
	}
	// Its keys are of no use once it is saved.
	scratch := filepath.Join(string(runtime), t.Name())
	defer os.RemoveAll(scratch)
	m.Owner, m.Fabric, m.State = t.Owner(), fabric.Solitary(m.Hypervisor), state.At(scratch)
	m.Record, m.Layout = t.Record, fabric.Layout{Machines: []state.Machine{t.Record}}
	m.Config = machinefile.Machine{BootTimeout: m.Config.BootTimeout, SSH: machinefile.SSH{Port: m.Config.SSH.Port}}
	if err = m.bootAndSave(ctx, t, stage); err == nil {
		return nil
	}
	if ctx.Err() == nil {
		return errors.Join(fmt.Errorf("%w%s", err, indented(m.consoleNotes(ctx))), t.Remove(ctx))
	}
	// Ctrl-C has to be quick. What this leaves goes with the next attempt, or a prune.
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = t.Remove(brief)
	return err
}

func (m *Machine) bootAndSave(ctx context.Context, t Template, stage func(string)) error {
	limited, cancel := context.WithTimeoutCause(ctx, m.Config.BootTimeout, errTimeout)
	defer cancel()
	stage("creating")
	if err := m.State.CreateMachine(m.Record); err != nil {
		return err
	}
	if err := m.makeVolumes(limited); err != nil {
		return err
	}
	if err := m.Pool.Write(limited, m.volume(hypervisor.MailboxVolume), make([]byte, guest.MailboxSize)); err != nil {
		return err
	}
	stage("starting")
	spec := m.spec()
	spec.Mailbox = hypervisor.MailboxToWrite
	stop, err := t.Boot(limited, spec)
	if err != nil {
		return err
	}
	defer stop()
	if err := m.connect(limited); err != nil {
		return err
	}
	// libvirt cannot suspend a domain that has no definition, so this one is not thawed.
	if err := m.awaitOnce(limited, stage); err != nil {
		return err
	}
	stage("saving")
	if err := m.park(limited); err != nil {
		return fmt.Errorf("taking it off the network: %w", err)
	}
	return t.Save(ctx, m.Record.UUID)
}

func (m Machine) park(ctx context.Context) error {
	g, err := m.guest()
	if err == nil {
		err = g.Park(ctx, hypervisor.MailboxSerial)
	}
	for err == nil {
		var mailbox []byte
		if mailbox, _, err = m.Pool.Read(ctx, m.volume(hypervisor.MailboxVolume), 0); guest.Parked(mailbox) {
			break
		}
		time.Sleep(watchEvery / 2)
	}
	return err
}
