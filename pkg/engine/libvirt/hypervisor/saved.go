package hypervisor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

var savedVolume = regexp.MustCompile(fmt.Sprintf(`^mctl-(?:cache-([0-9a-f]{%d})|warm-([0-9a-f]{%d}))-.+\+.+$`, engine.CheckpointIDLength, engine.TemplateIDLength))

// A Saved is a checkpoint or a template in a pool. For each machine it has the top layer of its
// disks, and perhaps its memory. Its volumes are named as a lab's are.
type Saved struct {
	pool  Pool
	Owner Owner
}

// Saved returns the one with that id, which need not exist.
func (p Pool) Saved(id string) Saved {
	if (engine.Source{ID: id}).IsTemplate() {
		return Saved{p, Owner{Slug: "warm", ID: id}}
	}
	return Saved{p, Owner{Slug: "cache", ID: id}}
}

// SavedIn returns the checkpoint or template that a volume is part of. Its ID is empty if there is none.
func SavedIn(volume string) (s engine.Source) {
	if match := savedVolume.FindStringSubmatch(volume); match != nil {
		s.ID = match[1] + match[2]
	}
	return s
}

// Backing returns what a disk that begins as in the checkpoint rests on.
func (s Saved) Backing(machine, part string) Backing {
	return Backing{s.Owner.Volume(machine, part), "qcow2"}
}

// CopyDisk gives the checkpoint the top layer of a paused domain's disk, over the same backing.
// QEMU makes the copy, because libvirt's own copy of a volume would flatten it.
func (s Saved) CopyDisk(ctx context.Context, m model.Spec, disk Disk, under Backing) error {
	h, name := s.pool.h, s.Owner.Volume(m.Name, disk.Part)
	if err := s.pool.EnsureDisk(ctx, name, disk.Size, under); err != nil {
		return err
	}
	target, err := (&libvirtxml.DomainDisk{
		Driver: &libvirtxml.DomainDiskDriver{Type: "qcow2"},
		Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: s.pool.Path(name)}},
	}).Marshal()
	if err != nil {
		return err
	}
	return h.onDomainFor(ctx, streamLimit, m.UUID, "copying its disk "+disk.Device, func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		if err := stopCopy(l, handle, disk.Device); err != nil { // that of an earlier try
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

func stopCopy(l *libvirt.Libvirt, handle libvirt.Domain, device string) error {
	running, _, _, _, _, err := l.DomainGetBlockJobInfo(handle, device, 0)
	if err != nil || running == 0 {
		return err
	}
	return l.DomainBlockJobAbort(handle, device, 0)
}

// StopCopies ends any copy of a domain's disks. It asks which those are, since a snapshot may have brought back others.
func (h *Hypervisor) StopCopies(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "ending the copy of its disks", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		if !state.Active() {
			return nil
		}
		live, err := definitionOf(l, handle)
		if err != nil {
			return err
		}
		for _, disk := range live.Devices.Disks {
			if disk.Device != "cdrom" {
				err = errors.Join(err, stopCopy(l, handle, disk.Target.Dev))
			}
		}
		return err
	})
}

// SaveMemory gives the checkpoint the memory of a paused domain, which stays as it is.
func (s Saved) SaveMemory(ctx context.Context, m model.Spec) error {
	h, name := s.pool.h, s.Owner.Volume(m.Name, memoryVolume)
	if err := s.pool.EnsureFile(ctx, name); err != nil {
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
			Memory: &libvirtxml.DomainSnapshotMemory{Snapshot: "external", File: s.pool.Path(name)}, Disks: &libvirtxml.DomainSnapshotDisks{},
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
	return s.pool.EnsureFile(ctx, s.Owner.Volume(m.Name, MailboxVolume))
}

// RestoreMemory starts a defined domain, paused, with the memory of its namesake in the checkpoint.
func (s Saved) RestoreMemory(ctx context.Context, spec Spec) error {
	hasMailbox, err := s.pool.has(ctx, s.Owner.Volume(spec.Name, MailboxVolume))
	if err != nil {
		return err
	}
	var mailbox []byte
	if hasMailbox {
		mailbox = make([]byte, engine.MailboxSize)
	}
	return s.restore(ctx, spec.Name, spec, mailbox)
}

// restore starts a defined domain with the memory of a saved machine. The caller keeps others off that meanwhile.
func (s Saved) restore(ctx context.Context, machine string, spec Spec, mailbox []byte) error {
	if mailbox != nil {
		// It is only in the running machine, whose next cold start is an ordinary one.
		spec.Mailbox = MailboxToRead
		if err := s.pool.Write(ctx, spec.Owner.Volume(spec.Name, MailboxVolume), mailbox); err != nil {
			return err
		}
	}
	memory := savedMemory{s.pool, s.Owner.Volume(machine, memoryVolume)}
	if err := memory.assign(ctx, spec); err != nil {
		return err
	}
	if err := memory.restore(ctx, spec.UUID); err != nil {
		return &engine.RestoreError{Err: err}
	}
	return nil
}

// Digest returns one of the names and lengths of the volumes and of when the disks
// were last written, and the room that they all take.
func (s Saved) Digest(ctx context.Context) (digest string, size int64, err error) {
	names, err := s.volumes(ctx)
	if err != nil {
		return "", 0, err
	}
	volumes, err := s.pool.describe(ctx, names)
	sum := sha256.New()
	for _, v := range volumes {
		if strings.HasSuffix(v.Name, "+"+memoryVolume) {
			v.modified = "" // each restore writes its domain's definition there
		}
		fmt.Fprintln(sum, v.Name, v.length, v.modified)
		size += v.Size
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), size, err
}

func (s Saved) volumes(ctx context.Context) ([]string, error) {
	names, err := s.pool.Volumes(ctx)
	return slices.DeleteFunc(names, func(name string) bool {
		return SavedIn(name).ID != s.Owner.ID
	}), err
}

func (s Saved) removeAllBut(ctx context.Context, keep ...string) error {
	names, err := s.volumes(ctx)
	for _, name := range names {
		if !slices.Contains(keep, name) {
			err = errors.Join(err, s.pool.Remove(ctx, name))
		}
	}
	return err
}

// DeleteSaved removes whatever there is of a checkpoint or a template.
func (h *Hypervisor) DeleteSaved(ctx context.Context, id string) error {
	pools, err := h.filePools(ctx)
	for _, pool := range pools {
		err = errors.Join(err, pool.Saved(id).removeAllBut(ctx))
	}
	return err
}
