package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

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

	// All clones are restored from the one file, each in its turn. The disk must be
	// of the same making as the memory.
	unlock, err := t.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if complete, err := t.Complete(ctx); err != nil || !complete {
		return cmp.Or(err, errors.New("reading the template: it has just been removed"))
	}
	memory := savedMemory{t.pool, t.volume(memoryVolume)}
	if err := memory.assign(ctx, spec); err != nil {
		return err
	}
	if err := t.copyDisk(ctx, spec.Owner.Volume(spec.Name, RootVolume)); err != nil {
		return err
	}
	err = memory.restore(ctx, spec.UUID)
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, t.Remove(ctx)) // a new one may do better
	}
	return err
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
