package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
)

// An unpacker turns a box or a compressed disk into the store's form of it, in
// one pass. No name from the archive becomes a name on disk.
type unpacker struct {
	dir    string
	create func(path string) (*os.File, error)

	meta *metadata
	key  []byte
	// disks maps names in the archive to files in dir. The metadata often comes
	// last, so until then every file that looks like a disk is kept.
	disks  map[string]string
	sawOVF bool
}

func (u *unpacker) unpack(ctx context.Context, f format, file *io.SectionReader) (manifest, error) {
	visit := func(name string, content io.Reader) error { return u.visitFile(ctx, name, content) }
	if f == formatZip {
		if err := walkZip(ctx, file, visit); err != nil {
			return manifest{}, err
		}
		return u.keepDisk(ctx)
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
	return u.keepDisk(ctx)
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
	case path.Ext(name) == ".ovf":
		u.sawOVF = true
	case u.meta == nil:
		return u.extractIfDisk(ctx, name, content)
	case name == u.meta.disk:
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
	if f, _ := sniff(head); f.isDisk() || name == v1DiskFile {
		return u.extract(ctx, name, buffered)
	}
	return nil
}

func (u *unpacker) extract(ctx context.Context, name string, content io.Reader) error {
	if _, twice := u.disks[name]; twice {
		return damaged(fmt.Errorf("it holds %q twice", name))
	}
	u.disks[name] = filepath.Join(u.dir, fmt.Sprint("disk-", len(u.disks)))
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

// keepDisk checks the disk that the metadata names, and drops any other.
func (u *unpacker) keepDisk(ctx context.Context) (manifest, error) {
	switch {
	case u.meta == nil && u.sawOVF:
		return manifest{}, otherProvider("virtualbox") // the oldest boxes, and OVA files, have no metadata
	case u.meta == nil:
		return manifest{}, fmt.Errorf("it is an archive without a %s at its top, so not a Vagrant box: unpack it and name the disk inside", metadataFile)
	}
	kept, ok := u.disks[u.meta.disk]
	if !ok {
		return manifest{}, lacksDisk(u.meta.disk)
	}
	m, err := inspectUnpacked(ctx, kept, Box)
	if err != nil {
		return manifest{}, inDisk(u.meta.disk, err)
	}
	if !m.Format.isDisk() {
		return manifest{}, lacksDisk(u.meta.disk)
	}
	delete(u.disks, u.meta.disk)
	for _, other := range u.disks {
		if err := os.Remove(other); err != nil {
			return manifest{}, err
		}
	}
	m.VirtualSize = max(m.VirtualSize, u.meta.virtualSize)
	return m, os.Rename(kept, filepath.Join(u.dir, diskFile))
}
