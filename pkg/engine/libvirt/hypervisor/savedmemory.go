package hypervisor

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/model"
)

const memoryVolume = "memory"

// A savedMemory is a volume from which any number of domains are restored: a template's, or that of a
// machine in a checkpoint. From assign to restore, the caller keeps all others off it.
type savedMemory struct {
	pool   Pool
	volume string
}

// assign makes the memory that of a domain. It reads the result back: after a write
// that failed silently, libvirt would restore it over the previous domain's disks.
func (s savedMemory) assign(ctx context.Context, spec Spec) error {
	definition, err := spec.xml()
	if err != nil {
		return err
	}
	data, err := s.pool.head(ctx, s.volume, binary.Size(saveHeader{}))
	if err != nil {
		return err
	}
	header, err := parseSaveHeader(data)
	if err != nil {
		return err
	}
	start, err := header.with(definition)
	if err != nil {
		return err
	}
	if err := s.pool.overwrite(ctx, s.volume, bytes.NewReader(start), int64(len(start))); err != nil {
		return err
	}
	stored, err := s.pool.head(ctx, s.volume, len(start))
	if err == nil && !bytes.Equal(stored, start) {
		err = errors.New("libvirt did not store the machine's definition beside the saved memory")
	}
	return err
}

// head returns the first bytes of a volume.
func (p Pool) head(ctx context.Context, name string, size int) ([]byte, error) {
	return ask(ctx, p.h, queryLimit, "reading volume "+name, func(l *libvirt.Libvirt) ([]byte, error) {
		var data bytes.Buffer
		volume, err := l.StorageVolLookupByName(p.handle, name)
		if err == nil {
			err = l.StorageVolDownload(volume, &data, 0, uint64(size), 0)
		}
		if err != nil {
			return nil, err
		}
		return data.Bytes(), nil
	})
}

// restore starts the domain that the memory was last assigned to. It is paused if the saved one was.
func (s savedMemory) restore(ctx context.Context, id string) error {
	return s.pool.h.onDomainFor(ctx, memoryLimit, id, "restoring the saved memory", func(l *libvirt.Libvirt, _ libvirt.Domain, state model.State) error {
		if state.Active() {
			return nil
		}
		return l.DomainRestore(s.pool.Path(s.volume))
	})
}

// MemoryDigest returns a digest of all that the saved memory of a machine of that shape depends on
// outside its guest.
func (h *Hypervisor) MemoryDigest(ctx context.Context, shape model.Spec, platform Platform) ([]byte, error) {
	caps, err := ask(ctx, h, changeLimit, "asking for the host's CPU", hostCaps)
	if err != nil {
		return nil, err
	}
	host := caps.Host
	if host.CPU != nil {
		host.CPU.Counter = nil // its frequency is measured anew at each boot of the host
	}
	// The host's kernel decides which of the CPU's features a guest gets, and only this answer shows that.
	guest, err := h.domainCaps(ctx, platform)
	if err != nil {
		return nil, err
	}
	hardware, err := Spec{Spec: shape, Platform: platform}.xml()
	if err != nil {
		return nil, err
	}
	all, err := json.Marshal(struct {
		Shape         model.Spec
		Hardware      string
		QEMU, Libvirt uint64
		CPU           *libvirtxml.CapsHostCPU
		GuestCPU      *libvirtxml.DomainCapsCPU
	}{shape, hardware, platform.QEMU, platform.Libvirt, host.CPU, guest.CPU})
	sum := sha256.Sum256(all)
	return sum[:], err
}
