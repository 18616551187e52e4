package hypervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"mctl/pkg/model"
	"mctl/pkg/remedy"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// packetSize is what libvirt's own clients send at a time.
const packetSize = 256 << 10

// A Backing is the read-only volume under an overlay.
type Backing struct{ Volume, Format string }

// EnsureDisk makes a qcow2 volume, over backing if that is set. One that exists
// keeps its data, and grows if it is smaller. No running domain may use it.
func (p Pool) EnsureDisk(ctx context.Context, name string, size model.Size, backing Backing) error {
	def := volumeDef(name, "qcow2", size)
	def.Target.Compat = "1.1"
	if backing != (Backing{}) {
		def.BackingStore = &libvirtxml.StorageVolumeBackingStore{
			Path: p.Path(backing.Volume), Format: &libvirtxml.StorageVolumeTargetFormat{Type: backing.Format},
		}
	}
	return p.ensure(ctx, def)
}

// EnsureFile makes an empty volume, unless it exists.
func (p Pool) EnsureFile(ctx context.Context, name string) error {
	return p.ensure(ctx, volumeDef(name, "raw", 0))
}

func volumeDef(name, format string, size model.Size) *libvirtxml.StorageVolume {
	return &libvirtxml.StorageVolume{
		Name:       name,
		Capacity:   &libvirtxml.StorageVolumeSize{Unit: "bytes", Value: uint64(size)},
		Allocation: &libvirtxml.StorageVolumeSize{Unit: "bytes"},
		Target:     &libvirtxml.StorageVolumeTarget{Format: &libvirtxml.StorageVolumeTargetFormat{Type: format}},
	}
}

func (p Pool) ensure(ctx context.Context, def *libvirtxml.StorageVolume) error {
	return p.h.rpc.call(ctx, changeLimit, "creating volume "+def.Name, func(l *libvirt.Libvirt) error {
		volume, err := p.lookupOrCreate(l, def)
		if err != nil || def.Capacity.Value == 0 {
			return err
		}
		_, capacity, _, err := l.StorageVolGetInfo(volume)
		if err != nil || capacity >= def.Capacity.Value {
			return err
		}
		return l.StorageVolResize(volume, def.Capacity.Value, 0)
	})
}

func (p Pool) lookupOrCreate(l *libvirt.Libvirt, def *libvirtxml.StorageVolume) (libvirt.StorageVol, error) {
	volume, err := l.StorageVolLookupByName(p.handle, def.Name)
	if !is(err, libvirt.ErrNoStorageVol) {
		return volume, err
	}
	text, err := def.Marshal()
	if err != nil {
		return volume, err
	}
	return l.StorageVolCreateXML(p.handle, text, 0)
}

func (p Pool) has(ctx context.Context, name string) (bool, error) {
	found, err := p.describe(ctx, []string{name})
	return len(found) > 0, err
}

// Remove deletes a volume, if it exists.
func (p Pool) Remove(ctx context.Context, name string) error {
	return p.h.rpc.call(ctx, changeLimit, "removing volume "+name, func(l *libvirt.Libvirt) error { return p.remove(l, name) })
}

func (p Pool) remove(l *libvirt.Libvirt, name string) error {
	volume, err := l.StorageVolLookupByName(p.handle, name)
	if err == nil {
		err = l.StorageVolDelete(volume, 0)
	}
	return unless(err, libvirt.ErrNoStorageVol)
}

// Write replaces a volume with one that holds data.
func (p Pool) Write(ctx context.Context, name string, data []byte) error {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	if err := p.upload(ctx, name, int64(len(data)), open, func(int64) {}); err != nil {
		return err
	}
	return p.checkArrival(ctx, name, int64(len(data)))
}

func (p Pool) upload(ctx context.Context, name string, size int64, open func() (io.ReadCloser, error), progress func(done int64)) error {
	// An upload that runs out of room can crash libvirt 11.3's daemon.
	if free, err := p.h.host.FreeSpace(ctx, p.dir); err == nil && free < model.Size(size) {
		return p.h.withFix(ctx, remedy.Space, fmt.Errorf("uploading volume %s: it takes %s, and only %s is free in %s", name, model.Size(size), free, p.dir))
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stalled := time.AfterFunc(changeLimit, func() { abort(errors.New("libvirt stopped taking data")) })
	defer stalled.Stop()
	return p.h.rpc.call(ctx, streamLimit, "uploading volume "+name, func(l *libvirt.Libvirt) error {
		source, err := open()
		if err != nil {
			abort(err) // the fault is not libvirt's, so it is not retried
			return err
		}
		defer source.Close()
		if err := p.remove(l, name); err != nil {
			return err
		}
		volume, err := p.lookupOrCreate(l, volumeDef(name, "raw", 0))
		if err != nil {
			return err
		}
		var done int64
		return l.StorageVolUpload(volume, readerFunc(func(buffer []byte) (int, error) {
			stalled.Reset(changeLimit)
			n, err := source.Read(buffer[:min(len(buffer), packetSize)])
			if err != nil && !errors.Is(err, io.EOF) {
				abort(err) // go-libvirt would wait for an answer that never comes
			}
			done += int64(n)
			progress(done)
			return n, err
		}), 0, uint64(size), 0)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// Read returns a volume's content from offset on, or its last -offset bytes if
// offset is negative, and the volume's size.
func (p Pool) Read(ctx context.Context, name string, offset int64) (data []byte, size int64, err error) {
	var content bytes.Buffer
	var length uint64
	err = p.h.rpc.call(ctx, queryLimit, "reading volume "+name, func(l *libvirt.Libvirt) error {
		content.Reset()
		volume, err := l.StorageVolLookupByName(p.handle, name)
		if is(err, libvirt.ErrNoStorageVol) && l.StoragePoolRefresh(p.handle, 0) == nil {
			volume, err = l.StorageVolLookupByName(p.handle, name)
		}
		if err != nil {
			return err
		}
		if _, length, _, err = l.StorageVolGetInfo(volume); err != nil {
			return err
		}
		from := uint64(offset)
		if offset < 0 {
			from = uint64(max(0, int64(length)+offset))
		}
		if from >= length {
			return nil
		}
		return l.StorageVolDownload(volume, &content, from, length-from, 0)
	})
	if err != nil {
		return nil, 0, err
	}
	return content.Bytes(), int64(length), nil
}
