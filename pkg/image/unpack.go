package image

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"mctl/pkg/event"
)

// An unpacker turns a box or a compressed disk into the store's form of it, in
// one pass. No name from the archive becomes a name on disk.
type unpacker struct {
	dir    string
	create func(path string) (*os.File, error)
	emit   event.Sink

	meta *metadata
	key  []byte
	// disks maps names in the archive to files in dir. The metadata often comes
	// last, so until then every file that looks like a disk is kept.
	disks map[string]string
	ovf   []byte
}

func (u *unpacker) unpack(ctx context.Context, f format, file *io.SectionReader) (manifest, error) {
	visit := func(name string, content io.Reader) error { return u.visitFile(ctx, name, content) }
	if f == formatZip {
		if err := walkZip(ctx, file, visit); err != nil {
			return manifest{}, err
		}
		return u.keepDisks(ctx)
	}
	content, err := decompress(f, file)
	if err != nil {
		return manifest{}, archiveError(err)
	}
	defer content.Close()
	stream := bufio.NewReaderSize(content, headSize)
	head, err := stream.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return manifest{}, archiveError(err)
	}
	switch inner, err := sniff(head); {
	case err != nil:
		return manifest{}, fmt.Errorf("once unpacked, %w", err)
	case inner.isDisk():
		disk := filepath.Join(u.dir, diskFile)
		if err := writeSparse(ctx, u.create, disk, archiveReader{stream}); err != nil {
			return manifest{}, err
		}
		return inspectUnpacked(ctx, disk, Cloud)
	case inner != formatTar:
		return manifest{}, errors.New("it is compressed twice: unpack it once and name the result")
	}
	if err := walkTar(ctx, stream, visit); err != nil {
		return manifest{}, err
	}
	// The checksum of the compressed stream is at its end.
	if err := copyChunks(ctx, io.Discard, archiveReader{stream}); err != nil {
		return manifest{}, err
	}
	return u.keepDisks(ctx)
}

func (u *unpacker) visitFile(ctx context.Context, name string, content io.Reader) (err error) {
	switch {
	case name == metadataFile:
		data, err := readSmall(name, content)
		if err != nil {
			return err
		}
		meta, err := parseMetadata(data)
		u.meta = &meta
		return err
	case name == privateKeyFile:
		u.key, err = readSmall(name, content)
		return err
	case name == ovfFile:
		u.ovf, err = readSmall(name, content)
		return err
	case u.meta == nil || u.meta.provider == virtualBox:
		return u.extractIfDisk(ctx, name, content)
	case u.meta.hasDisk(name):
		return u.extract(ctx, name, content)
	}
	return nil
}

func (u *unpacker) extractIfDisk(ctx context.Context, name string, content io.Reader) error {
	buffered := bufio.NewReaderSize(content, headSize)
	head, err := buffered.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if f, _ := sniff(head); f.isDisk() || name == v1DiskFile || hasAt(head, 0, vmdkMagic) || filepath.Ext(name) == ".vmdk" {
		return u.extract(ctx, name, buffered)
	}
	return nil
}

func (u *unpacker) extract(ctx context.Context, name string, content io.Reader) error {
	if _, twice := u.disks[name]; twice {
		return damaged(fmt.Errorf("it holds %q twice", name))
	}
	u.disks[name] = filepath.Join(u.dir, fmt.Sprint("entry-", len(u.disks)))
	return writeSparse(ctx, u.create, u.disks[name], content)
}

// inspectUnpacked checks a disk that was unpacked.
func inspectUnpacked(ctx context.Context, disk string, kind Kind) (manifest, error) {
	file, now, err := openRegular(disk)
	if err != nil {
		return manifest{}, err
	}
	defer file.Close()
	f, virtualSize, err := inspect(ctx, io.NewSectionReader(file, 0, now.Size))
	return manifest{Kind: kind, Format: f, Size: now.Size, VirtualSize: virtualSize}, err
}

// inspectBox checks the disks of a box, which a staging folder has under their final names.
func inspectBox(ctx context.Context, meta metadata, dir string) (box manifest, err error) {
	for i, disk := range meta.disks {
		m, err := inspectUnpacked(ctx, diskIn(dir, i), Box)
		if err != nil {
			return manifest{}, inDisk(disk.path, err)
		}
		if !m.Format.isDisk() {
			return manifest{}, lacksDisk(disk.path)
		}
		if m.VirtualSize = max(m.VirtualSize, disk.virtualSize); i == 0 {
			box = m
		} else {
			box.Further = append(box.Further, m)
		}
	}
	return box, nil
}

// keepDisks checks the disks that the metadata names, and drops any other.
func (u *unpacker) keepDisks(ctx context.Context) (m manifest, err error) {
	if file := u.containerDisk(); file != "" {
		if err := os.Rename(file, diskIn(u.dir, 0)); err != nil {
			return manifest{}, err
		}
		return inspectUnpacked(ctx, diskIn(u.dir, 0), Cloud)
	}
	meta := metadata{provider: virtualBox} // the oldest boxes have no metadata
	switch {
	case u.meta != nil:
		meta = *u.meta
	case u.ovf == nil:
		return manifest{}, fmt.Errorf("it is an archive without a %s at its top, so not a Vagrant box: unpack it and name the disk inside", metadataFile)
	}
	if meta.provider == virtualBox {
		if meta, err = meta.withOVF(u.ovf); err != nil {
			return manifest{}, err
		}
	}
	for i, disk := range meta.disks {
		kept, ok := u.disks[disk.path]
		if !ok {
			return manifest{}, meta.lacks(disk.path)
		}
		if meta.provider == libvirt {
			if err := os.Rename(kept, diskIn(u.dir, i)); err != nil {
				return manifest{}, err
			}
		}
	}
	if meta.provider == libvirt {
		m, err = inspectBox(ctx, meta, u.dir)
	} else {
		m, err = convertBox(ctx, meta, u.dir, u.emit, func(i int) (string, stamp) { return u.disks[meta.disks[i].path], stamp{} })
	}
	for _, extracted := range u.disks {
		err = cmp.Or(err, os.RemoveAll(extracted))
	}
	return m, err
}
