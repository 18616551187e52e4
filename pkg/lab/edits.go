package lab

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"mctl/pkg/fabric"
	"mctl/pkg/image/ref"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// A Change is one way in which a machine differs from the machinefile. Its JSON
// form is a contract.
type Change struct {
	Key  string `json:"key"`
	From string `json:"from"`
	To   string `json:"to"`
	// Needs is "reload", or "recreate" if applying it discards data.
	Needs string `json:"needs"`
}

const (
	needsReload   = "reload"
	needsRecreate = "recreate"
)

func (c Change) String() string {
	command := map[string]string{needsReload: "reload", needsRecreate: "up --recreate"}[c.Needs]
	return fmt.Sprintf("%s: %s -> %s (%s)", c.Key, cmp.Or(c.From, "none"), cmp.Or(c.To, "none"), command)
}

// defaultCloudDisk is the least root disk of a cloud image's machine. Publishers make theirs as
// small as they can, and an overlay takes only the room that is written.
const defaultCloudDisk = 20 * machinefile.GiB

// born returns the record of a new machine, with what is fixed for its life.
func (l *Lab) born(config machinefile.Machine, image state.Image) state.Machine {
	image.Relative, _ = filepath.Rel(l.file.Dir, image.Source)
	record := state.Machine{
		Name: config.Name, UUID: uuid.NewString(), Image: image, User: cmp.Or(config.SSH.User, "mctl"),
		Firmware: config.Firmware, CloudInit: digest(config.CloudInit),
	}
	if image.Box {
		record.User = cmp.Or(config.SSH.User, "vagrant")
	} else if config.Disk == 0 {
		record.Disk = defaultCloudDisk
	}
	if image.NeedsUEFI {
		record.Firmware = machinefile.UEFI
	}
	return record
}

func digest(data machinefile.Vars) string {
	if len(data) == 0 {
		return ""
	}
	text, _ := json.Marshal(data)
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:6])
}

// edited returns a record with those edits applied that lose nothing, but for
// the NICs and ports, which the fabric sees to.
func edited(record state.Machine, config machinefile.Machine) state.Machine {
	record.Hostname, record.CPUs, record.Memory = config.Hostname, config.CPUs, config.Memory
	record.CPUModel, record.Nested = config.CPUModel, config.Nested
	record.Disk = max(record.Disk, record.Image.Size, config.Disk)
	record.Disks = slices.Clone(record.Disks)
	for _, disk := range config.Disks {
		if i := slices.IndexFunc(record.Disks, func(d state.Disk) bool { return d.Serial == disk.Serial }); i >= 0 {
			record.Disks[i].Size = max(record.Disks[i].Size, disk.Size)
		} else {
			record.Disks = append(record.Disks, state.Disk(disk))
		}
	}
	record.Shares = nil
	for _, sync := range config.Syncs {
		if sync.Type == machinefile.VirtioFS {
			record.Shares = append(record.Shares, state.Share{From: sync.From, To: sync.To})
		}
	}
	return record
}

// changes returns how a machine that exists differs from the machinefile.
func (l *Lab) changes(m machine) []Change {
	config, declared := l.file.Machine(m.name)
	if !declared || !m.made() {
		return nil
	}
	var changes []Change
	compare := func(key, from, to, needs string) {
		if from != to {
			changes = append(changes, Change{key, from, to, needs})
		}
	}
	is, next := m.record, edited(m.record, config)
	compare("hostname", is.Hostname, next.Hostname, needsReload)
	compare("cpus", fmt.Sprint(is.CPUs), fmt.Sprint(next.CPUs), needsReload)
	compare("memory", exactly(is.Memory), exactly(next.Memory), needsReload)
	compare("cpu_model", is.CPUModel, next.CPUModel, needsReload)
	compare("nested", fmt.Sprint(is.Nested), fmt.Sprint(next.Nested), needsReload)
	compare("sync", list(is.Shares), list(next.Shares), needsReload)
	compare("ports", list(fabric.Ports(is)), list(config.Ports), needsReload)
	from, to := fabric.CompareNICs(is, config)
	compare("networks", from, to, needsReload)

	resize := func(key string, from, to machinefile.Size) {
		needs := needsReload
		if to < from {
			needs = needsRecreate
		}
		compare(key, exactly(from), exactly(to), needs)
	}
	if config.Disk != 0 {
		resize("disk", is.Disk, max(config.Disk, is.Image.Size))
	}
	for _, disk := range next.Disks {
		var from, to machinefile.Size
		if i := slices.IndexFunc(is.Disks, func(d state.Disk) bool { return d.Serial == disk.Serial }); i >= 0 {
			from = is.Disks[i].Size
		}
		if i := slices.IndexFunc(config.Disks, func(d machinefile.Disk) bool { return d.Serial == disk.Serial }); i >= 0 {
			to = config.Disks[i].Size
		}
		resize("disks."+disk.Serial, from, to)
	}

	// An image that moved with the lab's folder, or cannot be named now, is no change.
	if source := sourceOf(config); !slices.Contains([]string{"", is.Image.Relative, filepath.Join(l.file.Dir, is.Image.Relative)}, source) {
		compare("image", is.Image.Source, source, needsRecreate)
	}
	if pin := config.Checksum; pin.Algorithm == ref.SHA256 {
		compare("checksum", ref.Checksum{Algorithm: ref.SHA256, Hex: is.Image.Digest}.String(), pin.String(), needsRecreate)
	}
	fresh := l.born(config, is.Image)
	compare("ssh.user", is.User, fresh.User, needsRecreate)
	compare("firmware", string(is.Firmware), string(fresh.Firmware), needsRecreate)
	compare("cloud_init", is.CloudInit, fresh.CloudInit, needsRecreate)
	return changes
}

// exactly writes a size so that two that differ do not look alike.
func exactly(size machinefile.Size) string {
	switch {
	case size == 0:
		return ""
	case size%machinefile.GiB == 0 || (size < machinefile.GiB && size%machinefile.MiB == 0):
		return size.String()
	case size%machinefile.MiB == 0:
		return fmt.Sprintf("%d MiB", size/machinefile.MiB)
	}
	return fmt.Sprintf("%d bytes", size)
}

func list[T fmt.Stringer](items []T) (text string) {
	for i, item := range items {
		if i > 0 {
			text += ", "
		}
		text += item.String()
	}
	return text
}
