// Package image turns the name, path or URL that a machinefile gives into a disk
// that is checked, named by its digest and ready to upload. What that takes
// (downloads, digests, unpacked boxes, keys) is kept in a Store that all labs of
// a user share.
package image

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/gofrs/flock"
)

// Kind says how a guest made from an image gets its identity.
type Kind string

// The kinds of image.
const (
	// Cloud is a plain disk, which is expected to run cloud-init.
	Cloud Kind = "cloud"
	// Box is a Vagrant box, which is expected to let a known key in over SSH.
	Box Kind = "box"
)

// An Image is a bootable disk and what is known about it.
type Image struct {
	// Digest is the hexadecimal SHA-256 of the source file, as it is published:
	// the disk, the archive, or the disk of a box that came unpacked. For
	// an unpacked box with several disks it is that of the list of their digests.
	Digest string
	Kind   Kind
	Disk   string // path of the disk file; read it through Open
	Format string // "qcow2" or "raw"
	Size   int64  // of the file Disk, in bytes
	// VirtualSize is the size in bytes that the guest is to see. A box may ask
	// for more than its disk has.
	VirtualSize int64
	// PrivateKey is the path of the box's own key, or empty if it brings none.
	PrivateKey string
	Version    string // of a box from a catalog
	// Further has a box's other disks, in order. Their digests are those of FurtherDigests.
	Further []Image
	// VirtualBox is set if the box was made for that.
	VirtualBox *Hardware

	stamp          stamp        // of Disk, when it was resolved
	hold           *flock.Flock // on a Disk in the store
	origin, sha512 string       // for the record of its name
}

// FurtherDigests returns the digests that an image's further disks go by, if it has any.
func FurtherDigests(digest string) (all []string) {
	for i := 1; i < maxBoxDisks; i++ {
		all = append(all, hashOf(fmt.Appendf(nil, "disk %d of %s", i, digest)))
	}
	return all
}

// addDisk makes the first disk the image, and any other a further one.
func (i *Image) addDisk(disk Image) {
	if i.Disk == "" {
		*i = disk
		return
	}
	disk.Digest = FurtherDigests(i.Digest)[len(i.Further)]
	i.Further = append(i.Further, disk)
}

// Release lets the image be removed from the store again.
func (i Image) Release() {
	if i.hold != nil {
		i.hold.Close()
	}
}

// Open returns the Size bytes of the disk. Disks are used where they lie, so
// one may be rewritten after it was hashed. The reader then fails instead of
// delivering the last bytes, and no complete copy gets the wrong digest.
func (i Image) Open() (io.ReadCloser, error) {
	file, now, err := openRegular(i.Disk)
	if err != nil {
		return nil, explain(i.Disk, err)
	}
	if i.stamp != (stamp{}) && i.stamp != now {
		file.Close()
		return nil, explain(i.Disk, errChanged)
	}
	return &diskReader{file: file, stamp: now, left: now.Size}, nil
}

type diskReader struct {
	file  *os.File
	stamp stamp
	left  int64
}

func (r *diskReader) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	r.left -= int64(n)
	if err != nil || r.left <= 0 {
		if err := r.stamp.verify(r.file); err != nil {
			return 0, explain(r.file.Name(), err)
		}
	}
	return n, err
}

func (r *diskReader) Close() error { return r.file.Close() }

var (
	errNotFound  = errors.New("it was not found")
	errNoSuchBox = errors.New("has no such box (a private one needs VAGRANT_CLOUD_TOKEN)")
	errWebPage   = errors.New("it is an HTML page, probably an error or a login sent in place of the file: check the address and download it again")
	errChanged   = errors.New("it changed while mctl was using it: wait until it is completely written, then try again")
	errCutOff    = errors.New("it is cut off: download or copy it again")
)

func damaged(why error) error {
	return fmt.Errorf("it is damaged (%w): download or build it again", why)
}

// explain names the image that err is about, and rewords the system's errors
// about that very file.
func explain(path string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == path {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("image %s: %w: check the path, or build or download the image first", path, failed.Err)
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("image %s: %w: make it readable for your user", path, failed.Err)
		}
	}
	return fmt.Errorf("image %s: %w", path, err)
}

// explainDiskFull adds advice to an error that says that the store's disk is full.
func (s *Store) explainDiskFull(err error) error {
	if diskFull(err) {
		return fmt.Errorf("the disk that holds %s is full (%w): free some space, or point MCTL_HOME at another disk", s.root, err)
	}
	return err
}

func diskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
