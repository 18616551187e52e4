package image

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A stamp tells one version of a file from the next without reading it. The
// change time is what catches tools that put the modification time back.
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
	return stamp{Device: st.Dev, Inode: st.Ino, Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}, nil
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
