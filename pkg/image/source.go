package image

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mctl/pkg/image/ref"
)

// A source records what was learned by reading one version of a file.
type source struct {
	Path        string `json:"path"`
	Stamp       stamp  `json:"stamp"`
	Sums        sums   `json:"sums"` // SHA-256, and those that were asked for
	Format      format `json:"format"`
	VirtualSize int64  `json:"virtual_size,omitempty"` // of a disk
}

// image describes a source that is itself a disk.
func (s source) image(kind Kind) Image {
	return Image{
		Digest: s.Sums.digest(), Kind: kind, Disk: s.Path, Format: string(s.Format),
		Size: s.Stamp.Size, VirtualSize: s.VirtualSize, stamp: s.Stamp, sha512: s.Sums[ref.SHA512],
	}
}

// identify inspects and hashes the user's file at path, unless the result is cached, and verifies it
// against the pinned checksum.
func (j job) identify(ctx context.Context, path string) (source, error) {
	return j.identifyAs(ctx, path, false)
}

// identifyAs is identify, but with vmdk takes only a VMDK, which is otherwise refused.
func (j job) identifyAs(ctx context.Context, path string, vmdk bool) (source, error) {
	file, now, err := openRegular(path)
	if err != nil {
		return source{}, err
	}
	defer file.Close()

	algorithms := []string{j.Pin.Algorithm, j.published.Algorithm}
	if j.adding { // the file may be gone by the time that a lab pins its SHA-512
		algorithms = append(algorithms, ref.SHA512)
	}
	name := hashOf([]byte(path))
	recordPath := j.path(sourcesDir, name+".json")
	readCached := func() (source, bool) {
		src, ok := readRecord[source](recordPath)
		src.Path = path // JSON mangles a name that is not UTF-8
		lacks := func(algorithm string) bool { return algorithm != "" && src.Sums[algorithm] == "" }
		return src, ok && src.Stamp == now && vmdk == (src.Format == formatVMDK) && isDigest(src.Sums.digest()) && !slices.ContainsFunc(algorithms, lacks)
	}
	src, known := readCached()
	if !known {
		lock, err := j.lock(ctx, "source-"+name)
		if err != nil {
			return source{}, err
		}
		defer lock.Close()
		src, known = readCached()
	}
	if !known {
		src, err = j.inspectAndHash(ctx, file, now, algorithms, vmdk)
		// A file that is still being written looks cut off, which would mislead.
		if err := now.verify(file); err != nil {
			return source{}, err
		}
		if err == nil {
			err = writeRecord(recordPath, src)
		}
		if err != nil {
			return source{}, err
		}
	}
	return src, src.Sums.verify(j.Pin, j.published)
}

func (j job) inspectAndHash(ctx context.Context, file *os.File, now stamp, algorithms []string, vmdk bool) (_ source, err error) {
	if err := now.waitPast(ctx); err != nil {
		return source{}, err
	}
	content := io.NewSectionReader(file, 0, now.Size)
	format, virtualSize := formatVMDK, int64(0)
	if vmdk {
		err = checkVMDK(ctx, content)
	} else {
		format, virtualSize, err = inspect(ctx, content)
	}
	if err != nil {
		return source{}, err
	}
	found, err := hashFile(ctx, content, filepath.Base(file.Name()), j.Emit, algorithms...)
	return source{Path: file.Name(), Stamp: now, Sums: found, Format: format, VirtualSize: virtualSize}, err
}

// A stamp detects that a file has changed, without reading it. The ctime catches tools that restore
// the modification time.
type stamp struct {
	Device   uint64 `json:"device"`
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"mtime_ns"`
	Changed  int64  `json:"ctime_ns"`
}

func openRegular(path string) (*os.File, stamp, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, stamp{}, err
	}
	now, err := stampOf(file)
	if err != nil {
		file.Close()
		return nil, stamp{}, err
	}
	return file, now, nil
}

func stampOf(file *os.File) (stamp, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return stamp{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return stamp{}, errors.New("it is not a regular file: name a qcow2 or raw disk, or a Vagrant box")
	}
	return stamp{Device: uint64(st.Dev), Inode: st.Ino, Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}, nil //nolint:unconvert // it is narrower on macOS
}

// verify fails unless file is still the version that s describes.
func (s stamp) verify(file *os.File) error {
	now, err := stampOf(file)
	if err == nil && now != s {
		return errChanged
	}
	return err
}

// waitPast waits until the file system's clock has moved past s. Until then, a
// write could change the file and leave its stamp as it is.
func (s stamp) waitPast(ctx context.Context) error {
	tick := 20 * time.Millisecond
	if s.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second // the file system keeps no fractions
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(min(tick, tick-time.Since(time.Unix(0, s.Changed)))):
		return nil
	}
}
