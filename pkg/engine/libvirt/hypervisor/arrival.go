package hypervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/digitalocean/go-libvirt"

	"mctl/pkg/remedy"
)

// checkArrival reads back the last byte of an upload. libvirt reports success
// although it could not write the data that was still queued when the stream ended.
func (p Pool) checkArrival(ctx context.Context, name string, size int64) error {
	if whole, err := p.reaches(ctx, name, size); whole || err != nil {
		return err
	}
	return fmt.Errorf("uploading volume %s: %w", name, p.h.withFix(ctx, remedy.Space, errors.New("libvirt did not store all of it, as happens when the pool's disk is full")))
}

// reaches reports whether a volume's file has at least size bytes.
func (p Pool) reaches(ctx context.Context, name string, size int64) (bool, error) {
	if size == 0 {
		return true, nil
	}
	var last bytes.Buffer
	if err := p.h.rpc.call(ctx, changeLimit, "checking volume "+name, func(l *libvirt.Libvirt) error {
		last.Reset()
		volume, err := l.StorageVolLookupByName(p.handle, name)
		if err != nil {
			return err
		}
		return l.StorageVolDownload(volume, &last, uint64(size-1), 1, 0)
	}); err != nil {
		return false, err
	}
	return last.Len() == 1, nil
}
