package image

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// The files of an image in the store.
const (
	manifestFile = "image.json"
	diskFile     = "disk.img"
)

// A manifest describes an image in the store.
type manifest struct {
	Kind        Kind   `json:"kind"`
	Format      format `json:"format"`
	Size        int64  `json:"size"`
	VirtualSize int64  `json:"virtual_size"`
	Key         string `json:"key,omitempty"` // its name in keysDir
	// Further describes a box's other disks, in order.
	Further    []manifest `json:"further,omitempty"`
	VirtualBox *Hardware  `json:"virtualbox,omitempty"`
}

// diskIn returns the path of an image's disk in its folder. The root disk has the index 0.
func diskIn(dir string, index int) string {
	if index == 0 {
		return filepath.Join(dir, diskFile)
	}
	return filepath.Join(dir, fmt.Sprintf("disk-%d.img", index))
}

// stored fails if the image is not in the store, or no longer whole.
func (s *Store) stored(digest string) (image Image, err error) {
	dir := s.path(imagesDir, digest)
	m, ok := readRecord[manifest](filepath.Join(dir, manifestFile))
	if !ok {
		return Image{}, errChanged
	}
	for i, one := range append([]manifest{m}, m.Further...) {
		file, now, err := openRegular(diskIn(dir, i))
		if err != nil {
			return Image{}, err
		}
		file.Close()
		if one.Size != now.Size {
			return Image{}, errChanged
		}
		image.addDisk(Image{Digest: digest, Kind: m.Kind, Disk: file.Name(), Format: string(one.Format), Size: one.Size, VirtualSize: one.VirtualSize, stamp: now})
	}
	image.VirtualBox = m.VirtualBox
	if m.Key != "" {
		image.PrivateKey = s.path(keysDir, m.Key)
		_, err = os.Stat(image.PrivateKey)
	}
	return image, err
}

// ensure returns a stored image, locked against removal. If it is missing, fill writes its disk into a
// staging folder, which is renamed into place once it is complete.
func (s *Store) ensure(ctx context.Context, digest string, fill func(dir string) (manifest, error)) (image Image, err error) {
	if err := s.prepare(); err != nil {
		return Image{}, err
	}
	hold := s.usageLock(digest)
	if _, err := hold.TryRLockContext(ctx, lockPoll); err != nil {
		return Image{}, err
	}
	if image, err = s.stored(digest); err != nil {
		image, err = s.stage(ctx, digest, fill)
	}
	if err != nil {
		hold.Close()
		return Image{}, err
	}
	image.hold = hold
	return image, nil
}

func (s *Store) stage(ctx context.Context, digest string, fill func(dir string) (manifest, error)) (Image, error) {
	lock, err := s.lock(ctx, digest)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	if image, err := s.stored(digest); err == nil {
		return image, nil
	}
	const dryRun = false
	s.sweep(stagingDir, dryRun)
	staging, final := s.path(stagingDir, digest), s.path(imagesDir, digest)
	for _, leftover := range []string{staging, final} {
		if err := os.RemoveAll(leftover); err != nil {
			return Image{}, err
		}
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return Image{}, err
	}
	defer os.RemoveAll(staging)
	m, err := fill(staging)
	if err != nil {
		return Image{}, err
	}
	if err := writeRecord(filepath.Join(staging, manifestFile), m); err != nil {
		return Image{}, err
	}
	if err := os.Rename(staging, final); err != nil {
		return Image{}, err
	}
	return s.stored(digest)
}

// unpack returns the image in src, which is an archive or compressed.
func (j job) unpack(ctx context.Context, src source, label string) (Image, error) {
	return j.ensure(ctx, src.Sums.digest(), func(dir string) (manifest, error) {
		file, _, err := openRegular(src.Path)
		if err != nil {
			return manifest{}, err
		}
		defer file.Close()
		progress := meter{file: io.NewSectionReader(file, 0, src.Stamp.Size), name: "unpacking " + label, emit: j.Emit}
		u := unpacker{dir: dir, create: j.createDisk, emit: j.Emit, disks: map[string]string{}}
		m, err := u.unpack(ctx, src.Format, progress.reader())
		if err := src.Stamp.verify(file); err != nil {
			return manifest{}, err
		}
		if err != nil {
			return manifest{}, err
		}
		progress.finish()
		m.Key, err = j.storeKey(u.key)
		return m, err
	})
}

// copyIn copies an image into the store, so that the original file is no longer needed.
func (j job) copyIn(ctx context.Context, image Image) (Image, error) {
	return j.ensure(ctx, image.Digest, func(dir string) (manifest, error) {
		m, err := j.copyDisk(ctx, image, diskIn(dir, 0))
		if image.PrivateKey != "" {
			m.Key = filepath.Base(image.PrivateKey)
		}
		for i := 0; i < len(image.Further) && err == nil; i++ {
			var further manifest
			further, err = j.copyDisk(ctx, image.Further[i], diskIn(dir, i+1))
			m.Further = append(m.Further, further)
		}
		return m, err
	})
}

func (j job) copyDisk(ctx context.Context, disk Image, to string) (manifest, error) {
	content, err := disk.Open()
	if err != nil {
		return manifest{}, err
	}
	defer content.Close()
	return manifest{Kind: disk.Kind, Format: format(disk.Format), Size: disk.Size, VirtualSize: disk.VirtualSize}, writeSparse(ctx, j.createDisk, to, content)
}
