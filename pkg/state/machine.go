package state

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"mctl/pkg/model"
)

// A Machine is what is remembered of one life of a machine, from its creation
// to its destruction. Its hardware is as of its last cold start.
type Machine struct {
	Name string `json:"name"`
	// UUID is what the engine knows the machine by. See also Identity.
	UUID     string         `json:"uuid"`
	Image    Image          `json:"image"`
	User     string         `json:"user"`
	Firmware model.Firmware `json:"firmware"`
	// CloudInit is a digest of the user's cloud-config.
	CloudInit string     `json:"cloud_init,omitempty"`
	Kind      model.Kind `json:"kind,omitempty"`
	// Host is the member or group of a cluster that the machinefile has named, and Member where the machine is.
	Host   string `json:"host,omitempty"`
	Member string `json:"member,omitempty"`

	Hostname string     `json:"hostname"`
	CPUs     int        `json:"cpus"`
	Memory   model.Size `json:"memory"`
	CPUModel string     `json:"cpu_model,omitempty"`
	Nested   bool       `json:"nested,omitempty"`
	Disk     model.Size `json:"disk"`
	Disks    []Disk     `json:"disks,omitempty"`
	Shares   []Share    `json:"shares,omitempty"`
	// MAC is the first NIC's, which the guest configures by DHCP. IP is the
	// machine's address on the management network.
	MAC  string     `json:"mac"`
	IP   netip.Addr `json:"ip"`
	NICs []NIC      `json:"nics,omitempty"` // after the first
	// MTUs has, by MAC, those of the NICs whose networks carry less than usual, if the engine cannot tell the guest.
	MTUs  map[string]int `json:"mtus,omitempty"`
	Ports []model.Port   `json:"ports,omitempty"`
	// Interface is the first NIC's name in the guest, if the machinefile gives one.
	Interface string `json:"interface,omitempty"`
	// SSHPort is the loopback port that leads to a rootless guest's sshd.
	SSHPort int `json:"ssh_port,omitempty"`
	// OtherSSHPorts are all that ssh.port has named beside 22, the latest first. MovedSSH is
	// the one on which sshd last answered, or zero if that was 22.
	OtherSSHPorts []SSHPort `json:"other_ssh_ports,omitempty"`
	MovedSSH      uint16    `json:"moved_ssh,omitempty"`
	// TrustedKey is the host key that `mctl trust` has pinned in place of the machine's first.
	TrustedKey string `json:"trusted_key,omitempty"`

	// Checkpoint names the one that the machine was restored from, on which its disks rest.
	// SavedAs is then the identity that its guest was saved with.
	Checkpoint string `json:"checkpoint,omitempty"`
	SavedAs    string `json:"saved_as,omitempty"`
	// OldKey says that the guest may still have the checkpoint's client key in place of its own.
	OldKey bool `json:"old_key,omitempty"`

	// HasDisk says that the root disk was made, so that a missing one was lost.
	HasDisk bool `json:"has_disk,omitempty"`
	// Secured says that the guest has shown its pinned host key. From then on no
	// other is accepted.
	Secured bool `json:"secured,omitempty"`
	// Ready says that the machine passed its last readiness check.
	Ready bool `json:"ready,omitempty"`
	// Doas says that the guest has doas in place of sudo, as of that check.
	Doas bool `json:"doas,omitempty"`
	// Destroying says that destroying it has begun.
	Destroying bool `json:"doomed,omitempty"`
	// Provisioned has the keys of the steps that have passed on it.
	Provisioned []string `json:"provisioned,omitempty"`
	// Inputs has, by those keys, the digest of what each step was given.
	Inputs map[string]string `json:"inputs,omitempty"`
	// RenamedSteps has the present key for each of the first release's that it once had, and
	// that its snapshots may still have.
	RenamedSteps map[string]string `json:"renamed_steps,omitempty"`
	// HooksDone has the keys of the after_ready and before_destroy hooks that need not run
	// again.
	HooksDone []string `json:"hooks_done,omitempty"`
	// ClockBehind says that the guest has stood still since its clock was right.
	ClockBehind bool `json:"clock_behind,omitempty"`
}

// Identity returns the guest's instance id and machine id.
func (m Machine) Identity() string { return cmp.Or(m.SavedAs, m.UUID) }

// Bases returns the volumes under the machine's disks, that of the root disk first.
func (m Machine) Bases() []string {
	bases := []string{m.Image.Base}
	for _, disk := range m.Disks {
		if disk.OfBox() {
			bases = append(bases, disk.Base)
		}
	}
	return bases
}

// Pass records that a step has passed, with the digest of its inputs if that is known.
func (m *Machine) Pass(key, inputs string) {
	m.Provisioned = append(m.Provisioned, key)
	if inputs == "" {
		return
	}
	if m.Inputs == nil {
		m.Inputs = map[string]string{}
	}
	m.Inputs[key] = inputs
}

// DefaultSSHPort is where a new guest's sshd listens.
const DefaultSSHPort = 22

// GuestSSHPort returns the port in the guest on which its sshd last answered.
func (m Machine) GuestSSHPort() uint16 { return cmp.Or(m.MovedSSH, DefaultSSHPort) }

// RenameSteps returns the keys of passed steps, with the present ones for those that RenamedSteps has.
func (m Machine) RenameSteps(keys []string) []string {
	keys = slices.Clone(keys)
	for i, key := range keys {
		keys[i] = cmp.Or(m.RenamedSteps[key], key)
	}
	return keys
}

// An SSHPort is one on which a guest's sshd may listen.
type SSHPort struct {
	Guest uint16 `json:"guest"`
	// Loopback is the port that leads there, for a rootless guest.
	Loopback int `json:"loopback,omitempty"`
}

// A Disk is one beside the root disk.
type Disk struct {
	Serial string     `json:"serial"`
	Size   model.Size `json:"size"`
	Bus    model.Bus  `json:"bus,omitempty"`
	// Base is the volume under a disk that came with the machine's box, and Format is that volume's.
	Base   string `json:"base,omitempty"`
	Format string `json:"format,omitempty"`
}

// OfBox reports whether the disk came with the machine's box, and not from the machinefile.
func (d Disk) OfBox() bool { return d.Format != "" }

// A Share is a folder of the host that the guest mounts by virtiofs.
type Share struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Tag returns the name under which the guest is offered the folder.
func (s Share) Tag() string {
	sum := sha256.Sum256([]byte(s.To))
	return fmt.Sprintf("mctl-%x", sum[:6])
}

func (s Share) String() string { return s.From + " on " + s.To }

// An Image is what a machine was made from.
type Image struct {
	// Source is the image's path, and Relative that path from the lab's folder.
	Source   string `json:"source"`
	Relative string `json:"relative"`
	Digest   string `json:"digest"`
	Box      bool   `json:"box,omitempty"`
	// Native says that it is one of the engine's own, and that the engine gives the guest its keys.
	Native bool `json:"native,omitempty"`
	// Key is the file with the key that opens the box at first, if it has one.
	Key string `json:"key,omitempty"`
	// Base is the volume under the root disk.
	Base   string     `json:"base"`
	Format string     `json:"format"`
	Size   model.Size `json:"size"`
	// SizeOverstated says that a box's metadata gives a larger Size than its disk has.
	SizeOverstated bool `json:"size_overstated,omitempty"`
	// NeedsUEFI says that the disk has nothing for a BIOS to boot.
	NeedsUEFI bool `json:"needs_uefi,omitempty"`
	// NeedsAVX2 says that the system is built for x86-64-v3.
	NeedsAVX2 bool `json:"needs_avx2,omitempty"`
	// VirtualBox says that the system expects its first NIC where VirtualBox has it. It may then
	// need its disks on another Bus, and with E1000 Intel's NICs.
	VirtualBox bool      `json:"virtualbox,omitempty"`
	Bus        model.Bus `json:"bus,omitempty"`
	E1000      bool      `json:"e1000,omitempty"`
}

// Scripted reports whether mctl's script gives the guest its keys and NICs, rather than cloud-init.
func (i Image) Scripted() bool { return i.Box || i.Native }

// A NIC attaches a machine to a network.
type NIC struct {
	Network string `json:"network"`
	MAC     string `json:"mac"`
	// Address is zero on a network whose own DHCP server gives it out; Leased is
	// then what the guest last had.
	Address   netip.Prefix `json:"address,omitzero"`
	Leased    netip.Addr   `json:"leased,omitzero"`
	Configure bool         `json:"configure"`
	// Interface is its name in the guest, if the machinefile gives one.
	Interface string `json:"interface,omitempty"`
}

// IP returns the NIC's fixed address, or else its last lease, which may be zero.
func (n NIC) IP() netip.Addr { return cmp.Or(n.Address.Addr(), n.Leased) }

// NICsOn returns the machine's further NICs on a network, in order.
func (m Machine) NICsOn(network string) []NIC {
	return slices.DeleteFunc(slices.Clone(m.NICs), func(nic NIC) bool { return nic.Network != network })
}

// Addresses returns the machine's address on each declared network that it has
// one on. Of several, that is the first.
func (m Machine) Addresses() map[string]netip.Addr {
	addresses := map[string]netip.Addr{}
	for _, nic := range slices.Backward(m.NICs) {
		if nic.Network != Management && nic.IP().IsValid() {
			addresses[nic.Network] = nic.IP()
		}
	}
	return addresses
}

func (d Dir) machinesDir() string { return filepath.Join(d.root, "machines") }

func (d Dir) machineFile(name, file string) string {
	return filepath.Join(d.machinesDir(), name, file)
}

// Machines returns the machines' records by name, and why any others cannot be
// read.
func (d Dir) Machines() (records map[string]Machine, damaged map[string]error, err error) {
	entries, err := os.ReadDir(d.machinesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	records, damaged = map[string]Machine{}, map[string]error{}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		switch m, err := d.Machine(entry.Name()); {
		case err == nil:
			records[m.Name] = m
		case errors.Is(err, ErrDamaged):
			damaged[entry.Name()] = err
		case !errors.Is(err, fs.ErrNotExist): // else it is being made or removed
			return nil, nil, err
		}
	}
	return records, damaged, nil
}

// Machine returns one machine's record.
func (d Dir) Machine(name string) (Machine, error) {
	path := d.machineFile(name, "machine.json")
	m, err := readJSON[Machine](path)
	if err == nil && (m.Name != name || m.UUID == "") {
		return Machine{}, fmt.Errorf("%s %w: it does not describe %s", path, ErrDamaged, name)
	}
	return m, err
}

// SaveMachine replaces a machine's record. The caller holds the lock.
func (d Dir) SaveMachine(m Machine) error {
	return writeJSON(d.machineFile(m.Name, "machine.json"), m)
}

// UpdateMachine changes a machine's record. The caller holds the lock.
func (d Dir) UpdateMachine(name string, change func(*Machine)) error {
	m, err := d.Machine(name)
	if err != nil {
		return err
	}
	change(&m)
	return d.SaveMachine(m)
}

// RemoveMachine drops a machine's record and keys.
func (d Dir) RemoveMachine(name string) error {
	// The record goes first, so that none is ever left without its keys.
	if err := os.RemoveAll(d.machineFile(name, "machine.json")); err != nil {
		return err
	}
	return os.RemoveAll(d.machineFile(name, ""))
}
