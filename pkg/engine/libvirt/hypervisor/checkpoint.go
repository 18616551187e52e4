package hypervisor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

var checkpointVolume = regexp.MustCompile(fmt.Sprintf(`^mctl-cache-([0-9a-f]{%d})-.+\+(.+)$`, engine.CheckpointIDLength))

// A Checkpoint has, for each machine of a lab, a copy of the top layer of each disk, and perhaps the
// memory. Its volumes are named as a lab's are.
type Checkpoint struct {
	pool  Pool
	owner Owner
}

// Checkpoint returns the one with that id, which need not exist.
func (p Pool) Checkpoint(id string) Checkpoint { return Checkpoint{p, Owner{Slug: "cache", ID: id}} }

// CheckpointOf returns the id of the checkpoint that a volume is part of.
func CheckpointOf(volume string) (id string, found bool) {
	match := checkpointVolume.FindStringSubmatch(volume)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// Backing returns what a disk that begins as in the checkpoint rests on.
func (c Checkpoint) Backing(machine, part string) Backing {
	return Backing{c.owner.Volume(machine, part), "qcow2"}
}

// CopyDisk gives the checkpoint the top layer of a paused domain's disk, over the same backing.
// QEMU makes the copy, because libvirt's own copy of a volume would flatten it.
func (c Checkpoint) CopyDisk(ctx context.Context, m model.Spec, disk Disk, under Backing) error {
	h, name := c.pool.h, c.owner.Volume(m.Name, disk.Part)
	if err := c.pool.EnsureDisk(ctx, name, disk.Size, under); err != nil {
		return err
	}
	target, err := (&libvirtxml.DomainDisk{
		Driver: &libvirtxml.DomainDiskDriver{Type: "qcow2"},
		Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: c.pool.Path(name)}},
	}).Marshal()
	if err != nil {
		return err
	}
	return h.onDomainFor(ctx, streamLimit, m.UUID, "copying its disk "+disk.Device, func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		if err := stopCopy(l, handle, disk); err != nil { // that of an earlier try
			return err
		}
		const flags = libvirt.DomainBlockCopyShallow | libvirt.DomainBlockCopyReuseExt | libvirt.DomainBlockCopyTransientJob
		if err := l.DomainBlockCopy(handle, disk.Device, target, nil, flags); err != nil {
			return err
		}
		for ; ; time.Sleep(10 * time.Millisecond) {
			running, _, _, done, total, err := l.DomainGetBlockJobInfo(handle, disk.Device, 0)
			switch {
			case err != nil:
				return err
			case running == 0:
				return errors.New("QEMU gave up, as it does when the disk is full")
			case total > 0 && done == total:
				// Ending a copy that has caught up leaves it complete, and the domain on its own disk.
				return l.DomainBlockJobAbort(handle, disk.Device, 0)
			}
		}
	})
}

func stopCopy(l *libvirt.Libvirt, handle libvirt.Domain, disk Disk) error {
	running, _, _, _, _, err := l.DomainGetBlockJobInfo(handle, disk.Device, 0)
	if err != nil || running == 0 {
		return err
	}
	return l.DomainBlockJobAbort(handle, disk.Device, 0)
}

// StopCopies ends any copy of a domain's disks.
func (h *Hypervisor) StopCopies(ctx context.Context, m model.Spec) error {
	return h.onDomain(ctx, m.UUID, "ending the copy of its disks", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) (err error) {
		for _, disk := range Disks(m) {
			if state.Active() && err == nil {
				err = stopCopy(l, handle, disk)
			}
		}
		return err
	})
}

// SaveMemory gives the checkpoint the memory of a paused domain, which stays as it is.
func (c Checkpoint) SaveMemory(ctx context.Context, m model.Spec) error {
	h, name := c.pool.h, c.owner.Volume(m.Name, memoryVolume)
	if err := c.pool.EnsureFile(ctx, name); err != nil {
		return err
	}
	var hasMailbox bool
	if err := h.onDomainFor(ctx, memoryLimit, m.UUID, "saving its memory", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		var live libvirtxml.Domain
		text, err := l.DomainGetXMLDesc(handle, 0)
		if err := cmp.Or(err, live.Unmarshal(text)); err != nil {
			return err
		}
		snapshot := libvirtxml.DomainSnapshot{
			Memory: &libvirtxml.DomainSnapshotMemory{Snapshot: "external", File: c.pool.Path(name)}, Disks: &libvirtxml.DomainSnapshotDisks{},
		}
		for _, disk := range live.Devices.Disks {
			snapshot.Disks.Disks = append(snapshot.Disks.Disks, libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"})
			hasMailbox = hasMailbox || disk.Serial == engine.MailboxSerial
		}
		if text, err = snapshot.Marshal(); err != nil {
			return err
		}
		_, err = l.DomainSnapshotCreateXML(handle, text, uint32(libvirt.DomainSnapshotCreateNoMetadata))
		return err
	}); err != nil || !hasMailbox {
		return err
	}
	// The memory of a clone loads only into a domain that has a mailbox. An empty volume says so.
	return c.pool.EnsureFile(ctx, c.owner.Volume(m.Name, MailboxVolume))
}

// RestoreMemory starts a defined domain, paused, with the memory of its namesake in the checkpoint.
// The caller keeps others from restoring that memory meanwhile.
func (c Checkpoint) RestoreMemory(ctx context.Context, spec Spec) error {
	memory := savedMemory{c.pool, c.owner.Volume(spec.Name, memoryVolume)}
	if hasMailbox, err := c.pool.has(ctx, c.owner.Volume(spec.Name, MailboxVolume)); err != nil {
		return err
	} else if hasMailbox {
		spec.Mailbox = MailboxToRead
		if err := c.pool.Write(ctx, spec.Owner.Volume(spec.Name, MailboxVolume), make([]byte, engine.MailboxSize)); err != nil {
			return err
		}
	}
	if err := memory.assign(ctx, spec); err != nil {
		return err
	}
	return memory.restore(ctx, spec.UUID)
}

// Seal returns a digest of the names and lengths of the checkpoint's volumes and of when its disks
// were last written, and the room that they all take.
func (c Checkpoint) Seal(ctx context.Context) (seal string, size int64, err error) {
	names, err := c.volumes(ctx)
	if err != nil {
		return "", 0, err
	}
	volumes, err := c.pool.describe(ctx, names)
	sum := sha256.New()
	for _, v := range volumes {
		if checkpointVolume.FindStringSubmatch(v.Name)[2] == memoryVolume {
			v.modified = "" // each restore writes its domain's definition there
		}
		fmt.Fprintln(sum, v.Name, v.length, v.modified)
		size += v.Size
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), size, err
}

func (c Checkpoint) volumes(ctx context.Context) ([]string, error) {
	names, err := c.pool.Volumes(ctx)
	return slices.DeleteFunc(names, func(name string) bool {
		id, _ := CheckpointOf(name)
		return id != c.owner.ID
	}), err
}

// Remove deletes whatever there is of the checkpoint.
func (c Checkpoint) Remove(ctx context.Context) error {
	names, err := c.volumes(ctx)
	for _, name := range names {
		err = errors.Join(err, c.pool.Remove(ctx, name))
	}
	return err
}
