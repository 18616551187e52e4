package prune

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"mctl/pkg/engine"
	"mctl/pkg/system"
)

// PlaceOf says where a folder is, or would be, for this user on this host.
func PlaceOf(dir string) engine.Label {
	client, _ := os.Hostname()
	place := engine.Label{Client: client, Path: dir, User: strconv.Itoa(os.Geteuid())}
	// Many clients are called "localhost". The id itself is not to leave its host.
	if id, err := system.HostID(); err == nil {
		sum := sha256.Sum256(append(id, "mctl"...))
		place.User += fmt.Sprintf("@%x", sum[:6])
	}
	place.Mount = system.MountPoint(nearestFolder(dir))
	place.Disk = system.DiskID(place.Mount)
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

// resolved follows the links in a path whose end need not exist.
func resolved(path string) string {
	existing := nearestFolder(path)
	target, err := filepath.EvalSymlinks(existing)
	if err != nil {
		return path
	}
	return filepath.Join(target, path[len(existing):])
}
