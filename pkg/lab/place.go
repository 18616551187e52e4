package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// placeOf says where a folder is, or would be, for this user on this host.
func placeOf(dir string) hypervisor.Owner {
	client, _ := os.Hostname()
	place := hypervisor.Owner{Client: client, Path: dir, User: strconv.Itoa(os.Geteuid())}
	// Many clients are called "localhost". The id itself is not to leave its host.
	if id, err := os.ReadFile("/etc/machine-id"); err == nil {
		sum := sha256.Sum256(append(id, "mctl"...))
		place.User += fmt.Sprintf("@%x", sum[:6])
	}
	place.Mount = mountPoint(nearestFolder(dir))
	// A tmpfs has a new id after each boot, and what it held does not come back.
	var disk unix.Statfs_t
	if unix.Statfs(place.Mount, &disk) == nil && disk.Type != unix.TMPFS_MAGIC {
		place.Disk = fmt.Sprintf("%08x%08x", uint32(disk.Fsid.Val[0]), uint32(disk.Fsid.Val[1]))
	}
	return place
}

// nearestFolder returns dir, or the nearest folder above it that exists.
func nearestFolder(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			break
		}
	}
	return dir
}

func mountPoint(dir string) string {
	mount := func(path string) [3]uint64 {
		var s unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &s)
		return [3]uint64{s.Mnt_id, uint64(s.Dev_major), uint64(s.Dev_minor)}
	}
	for own := mount(dir); dir != filepath.Dir(dir) && mount(filepath.Dir(dir)) == own; {
		dir = filepath.Dir(dir)
	}
	return dir
}

// mayHold reports whether the lab with that id can still be used or destroyed
// from dir. A folder that cannot be read may hold anything.
func mayHold(dir, id string) bool {
	if dir == "" {
		return false
	}
	record, err := state.At(dir).Lab()
	if err != nil || record.ID != "" {
		return record.ID == id || (err != nil && !errors.Is(err, syscall.ENOTDIR))
	}
	// Without its state, a lab is still found by its machinefile's folder.
	file, err := machinefile.Find(dir)
	if err != nil {
		return !errors.Is(err, machinefile.ErrNotFound) && !errors.Is(err, fs.ErrNotExist)
	}
	return filepath.Dir(file) == dir
}

// findMoved looks for the lab with that id in and below roots, the nearest
// folders first, and gives up on a root after reach folders. It leaves out hidden
// folders, and with them the trash. Without a find, dir is empty.
func findMoved(id string, reach int, roots ...string) (dir string, cutShort bool) {
	for _, root := range roots {
		queue := []string{root}
		for i := 0; i < len(queue) && i < reach; i++ {
			entries, _ := os.ReadDir(queue[i])
			for _, entry := range entries {
				if entry.Name() == state.Folder {
					if record, _ := state.At(queue[i]).Lab(); record.ID == id {
						return queue[i], false
					}
				} else if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
					queue = append(queue, filepath.Join(queue[i], entry.Name()))
				}
			}
		}
		cutShort = cutShort || len(queue) > reach
	}
	return "", cutShort
}
