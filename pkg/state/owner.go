package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// ownerOf returns the user and group of a file, or -1 if it cannot be looked at.
func ownerOf(path string) (uid, gid int) {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil {
		return -1, -1
	}
	return int(stat.Uid), int(stat.Gid)
}

func userName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return "#" + strconv.Itoa(uid) // as sudo takes it
}

// CheckOwner fails if the lab's machines were made by another user. Root could change that
// lab, but its user could then neither read root's files nor reach root's port forwarders.
func (d Dir) CheckOwner() error {
	uid, _ := ownerOf(d.labFile())
	if _, err := os.Stat(d.labFile()); errors.Is(err, fs.ErrPermission) {
		uid, _ = ownerOf(d.root)
	}
	if uid < 0 || uid == os.Geteuid() {
		return nil
	}
	return fmt.Errorf("this lab belongs to the user %s: run mctl as that user, as in `sudo -u '%[1]s' mctl …`", userName(uid))
}

// returnToOwner gives the state folder to the owner of the lab's folder, once root has no machine
// in it. Otherwise one `sudo mctl` would keep that user from ever making a lab there.
func (d Dir) returnToOwner() {
	uid, gid := ownerOf(d.labDir)
	if os.Geteuid() != 0 || uid <= 0 || len(d.Instances()) > 0 {
		return
	}
	root, err := os.OpenRoot(At(d.labDir).root) // which follows no link out of the folder
	if err != nil {
		return
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, _ error) error { return root.Lchown(path, uid, gid) })
}

// RepairModes makes the folder and the machines' files their owner's alone again, as after
// `chmod -R` or a copy through an archive. OpenSSH refuses a key that others can read.
func (d Dir) RepairModes() {
	if uid, _ := ownerOf(d.root); uid != os.Geteuid() {
		return
	}
	// What cannot be repaired will be reported by whatever needs it.
	_ = filepath.WalkDir(d.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fs.SkipDir
		}
		want := map[fs.FileMode]fs.FileMode{0: 0o600, fs.ModeDir: 0o700}[entry.Type()] // and none for a link
		if info, err := entry.Info(); err == nil && want != 0 && info.Mode().Perm() != want {
			_ = os.Chmod(path, want)
		}
		// The runs' and Galaxy's files have modes of their own, and are closed by their folders.
		if entry.IsDir() && filepath.Dir(path) == d.root && path != d.machinesDir() {
			return fs.SkipDir
		}
		// So have Ansible's, among which is a program.
		if entry.IsDir() && path == d.AnsibleDir(filepath.Base(filepath.Dir(path))) {
			return fs.SkipDir
		}
		return nil
	})
}
