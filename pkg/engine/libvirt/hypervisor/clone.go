package hypervisor

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"mctl/pkg/model"

	"github.com/digitalocean/go-libvirt"
)

// Clone starts a new machine from where the template was saved. It is defined,
// and its volumes exist. The script is what it finds in its mailbox.
func (t Template) Clone(ctx context.Context, spec Spec, script []byte) error {
	if err := t.pool.Write(ctx, spec.Owner.Volume(spec.Name, MailboxVolume), script); err != nil {
		return err
	}
	// The mailbox is only in the running machine: its next cold start is an ordinary one.
	spec.Mailbox = MailboxToRead
	definition, err := spec.xml()
	if err != nil {
		return err
	}

	// All clones are restored from the one file, each in its turn. The disk must be
	// of the same making as the memory.
	unlock, err := t.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	header, err := t.header(ctx)
	if err != nil {
		return err
	}
	start, err := header.with(definition)
	if err != nil {
		return err
	}
	if err := t.copyDisk(ctx, spec.Owner.Volume(spec.Name, RootVolume)); err != nil {
		return err
	}
	if err := t.relabel(ctx, start); err != nil {
		return err
	}
	err = t.pool.h.onDomainFor(ctx, memoryLimit, spec.UUID, "restoring the template", func(l *libvirt.Libvirt, _ libvirt.Domain, state model.State) error {
		if state.Active() {
			return nil
		}
		return l.DomainRestore(t.pool.Path(t.volume(memoryVolume)))
	})
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, t.Remove(ctx)) // a new one may do better
	}
	return err
}

func (t Template) header(ctx context.Context) (saveHeader, error) {
	data, err := t.head(ctx, binary.Size(saveHeader{}))
	if err != nil {
		return saveHeader{}, err
	}
	return parseSaveHeader(data)
}

// relabel replaces the start of the saved memory, and reads it back: after a write
// that failed silently, libvirt would restore it over the previous clone's disk.
func (t Template) relabel(ctx context.Context, start []byte) error {
	if err := t.pool.overwrite(ctx, t.volume(memoryVolume), bytes.NewReader(start), int64(len(start))); err != nil {
		return err
	}
	stored, err := t.head(ctx, len(start))
	if err == nil && !bytes.Equal(stored, start) {
		err = errors.New("libvirt did not store the clone's definition in the template")
	}
	return err
}

// head returns the first bytes of the saved memory.
func (t Template) head(ctx context.Context, size int) ([]byte, error) {
	var data bytes.Buffer
	err := t.pool.h.rpc.call(ctx, queryLimit, "reading the template", func(l *libvirt.Libvirt) error {
		data.Reset()
		if _, err := l.StorageVolLookupByName(t.pool.handle, t.volume(completeVolume)); is(err, libvirt.ErrNoStorageVol) {
			return errors.New("it has just been removed")
		}
		volume, err := l.StorageVolLookupByName(t.pool.handle, t.volume(memoryVolume))
		if err != nil {
			return err
		}
		return l.StorageVolDownload(volume, &data, 0, uint64(size), 0)
	})
	if err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// copyDisk gives an overlay what the template wrote while it booted, so that the
// clone rests on the base alone. libvirt's own copy would flatten it.
func (t Template) copyDisk(ctx context.Context, to string) error {
	spool, err := os.CreateTemp("", "mctl-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	if err := t.pool.Download(ctx, t.volume(RootVolume), spool, ""); err != nil {
		return err
	}
	info, err := spool.Stat()
	if err != nil {
		return err
	}
	if err := t.pool.overwrite(ctx, to, spool, info.Size()); err != nil {
		return err
	}
	return t.pool.checkArrival(ctx, to, info.Size())
}

// overwrite replaces the first bytes of a volume.
func (p Pool) overwrite(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	return p.h.rpc.call(ctx, memoryLimit, "writing to volume "+name, func(l *libvirt.Libvirt) error {
		volume, err := l.StorageVolLookupByName(p.handle, name)
		if err != nil {
			return err
		}
		source := io.NewSectionReader(data, 0, size)
		return l.StorageVolUpload(volume, readerFunc(func(buffer []byte) (int, error) {
			return source.Read(buffer[:min(len(buffer), packetSize)])
		}), 0, uint64(size), 0)
	})
}
