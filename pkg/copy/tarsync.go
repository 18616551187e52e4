package copy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mctl/pkg/machinefile"
)

// Many cloud images have no rsync, so this file syncs with the guest's find, stat and tar.
// This host's rsync still decides what is sent and what is deleted, so that `exclude` means
// the same either way.

// A guestFile is what the guest's stat says of an entry in the synced folder.
type guestFile struct {
	mode     uint32 // with the bits of its type
	size     int64
	modified time.Time
}

func (r Rsync) syncByTar(ctx context.Context, folder machinefile.Sync) error {
	present, err := r.listGuest(ctx, folder)
	if err != nil {
		return err
	}
	wanted, unwanted, err := r.compare(ctx, folder, present)
	if err != nil {
		return err
	}
	from, err := filepath.EvalSymlinks(folder.From)
	if err != nil {
		return err
	}
	var changed []entry
	var foldersInTheWay []string
	modes := map[fs.FileMode][]string{} // of the entries whose mode tar may get wrong
	for _, name := range wanted {
		// A file may have gone since rsync saw it.
		info, err := os.Lstat(filepath.Join(from, name))
		theirs, exists := present[name]
		if err != nil || theirs.matches(info) {
			continue
		}
		changed = append(changed, entry{filepath.Join(from, name), name, info.Mode().Type()})
		// For any user but root, BusyBox's tar applies the umask, and leaves an existing folder's mode alone.
		if mode := info.Mode(); mode.Type() != fs.ModeSymlink && (mode&0o022 != 0 || (exists && mode.IsDir())) {
			modes[mode.Perm()] = append(modes[mode.Perm()], name)
		}
		// BusyBox's tar replaces neither a folder by a file nor a file by a folder.
		switch {
		case !exists || theirs.isFolder() == info.IsDir():
		case theirs.isFolder():
			foldersInTheWay = append(foldersInTheWay, name)
		default:
			unwanted = append(unwanted, name)
		}
	}
	if err := r.forEach(ctx, folder, unwanted, "rm", "-rf"); err != nil {
		return err
	}
	if err := r.forEach(ctx, folder, foldersInTheWay, "rmdir"); err != nil {
		return err
	}
	if len(changed) == 0 {
		return nil
	}
	archive, finish := PipeArchive(func(w io.Writer) error { return pack(w, changed, keepTimes) })
	// The guest's clock may be a little behind, of which GNU tar would warn.
	err = r.inGuest(ctx, folder, archive, nil, "env", "LC_ALL=C", "TAR_OPTIONS=--warning=no-timestamp", "sh", "-c", unpackScript, "sh", "-xopf", "-")
	if err := cmp.Or(finish(), err); err != nil {
		return err
	}
	for mode, names := range modes {
		if err := r.forEach(ctx, folder, names, "chmod", fmt.Sprintf("%o", uint32(mode))); err != nil {
			return err
		}
	}
	return nil
}

// forEach runs a command on entries of the guest's folder, if there are any.
func (r Rsync) forEach(ctx context.Context, folder machinefile.Sync, names []string, command ...string) error {
	if len(names) == 0 {
		return nil
	}
	list := "./" + strings.Join(names, "\x00./") + "\x00"
	return r.inGuest(ctx, folder, strings.NewReader(list), nil, append([]string{"xargs", "-0"}, command...)...)
}

func (r Rsync) inGuest(ctx context.Context, folder machinefile.Sync, stdin io.Reader, stdout io.Writer, command ...string) error {
	args := append(strings.Fields(sshOptions), "-F", r.Config, "--", r.Alias, r.commandInFolder(folder, command...))
	message, err := r.run(ctx, stdin, stdout, "ssh", args...)
	if err != nil {
		return errors.New(cmp.Or(message, err.Error()))
	}
	return nil
}

// listGuest returns the entries of the guest's folder, by their paths inside it. What it
// misses, such as a folder that the user may not read, is sent again and never deleted.
func (r Rsync) listGuest(ctx context.Context, folder machinefile.Sync) (map[string]guestFile, error) {
	// No path has two slashes in a row, so they end a name that may have a newline.
	const list = `echo //; LC_ALL=C TZ=UTC0 find . -exec stat -c '%f %s %y %n//' {} + 2>/dev/null; true`
	var listing bytes.Buffer
	if err := r.inGuest(ctx, folder, nil, &listing, "sh", "-c", list); err != nil {
		return nil, err
	}
	form := regexp.MustCompile(`(?s)^([0-9a-f]+) (\d+) (\S+ \S+) (?:\+0000 )?(\..*)$`)
	present := map[string]guestFile{}
	for entry := range strings.SplitSeq(listing.String(), "//\n") {
		if fields := form.FindStringSubmatch(entry); fields != nil {
			mode, _ := strconv.ParseUint(fields[1], 16, 32)
			size, _ := strconv.ParseInt(fields[2], 10, 64)
			modified, _ := time.Parse(time.DateTime, fields[3])
			present[path.Clean(fields[4])] = guestFile{uint32(mode), size, modified}
		}
	}
	return present, nil
}

func (g guestFile) isFolder() bool { return g.mode&unix.S_IFMT == unix.S_IFDIR }

// matches reports whether the guest's entry can stay as it is. BusyBox's tar drops the
// fraction of a second, so with that the files are sent every time.
func (g guestFile) matches(info fs.FileInfo) bool {
	if g.mode&0o777 != uint32(info.Mode().Perm()) {
		return false
	}
	if info.IsDir() {
		return g.isFolder()
	}
	sameType := g.mode&unix.S_IFMT == map[fs.FileMode]uint32{0: unix.S_IFREG, fs.ModeSymlink: unix.S_IFLNK}[info.Mode().Type()]
	return sameType && g.size == info.Size() && g.modified.Equal(info.ModTime())
}

// SyncedNames returns the files, folders and links that a sync sends, by their paths inside its folder.
func SyncedNames(ctx context.Context, folder machinefile.Sync, environ []string) ([]string, error) {
	if folder.Type == machinefile.Shared {
		return sharedNames(folder)
	}
	wanted, _, err := Rsync{Environ: environ}.compare(ctx, folder, nil)
	return wanted, err
}

// compare returns what belongs in the guest's folder and what is to be deleted there. It has
// rsync do a dry run of the sync, into a folder of empty files with the guest's names.
func (r Rsync) compare(ctx context.Context, folder machinefile.Sync, present map[string]guestFile) (wanted, unwanted []string, err error) {
	scratch, err := os.MkdirTemp("", "mctl-sync-")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(scratch)
	if folder.Delete {
		if err := createPlaceholders(scratch, present); err != nil {
			return nil, nil, err
		}
	}
	// Given twice, the option lists what is unchanged too.
	args := append(r.filterArgs(folder), "--dry-run", "--itemize-changes", "--itemize-changes", "--out-format=%i %n", "--", folder.From+"/", scratch)
	var items bytes.Buffer
	message, err := r.run(ctx, nil, &items, "rsync", args...)
	if err != nil && !vanished(err) {
		return nil, nil, errors.New(cmp.Or(message, err.Error()))
	}
	item := regexp.MustCompile(`(?m)^(\*deleting  |[<>ch.][fdL].{9}) (.+)$`)
	escape := regexp.MustCompile(`\\#[0-3][0-7]{2}`)
	for _, fields := range item.FindAllStringSubmatch(items.String(), -1) {
		name := path.Clean(escape.ReplaceAllStringFunc(fields[2], func(octal string) string {
			value, _ := strconv.ParseUint(octal[2:], 8, 8)
			return string([]byte{byte(value)})
		}))
		if fields[1][0] == '*' {
			unwanted = append(unwanted, name)
		} else {
			wanted = append(wanted, name)
		}
	}
	return wanted, unwanted, nil
}

// createPlaceholders creates a folder or an empty file for each entry. It writes only inside dir,
// whatever names the guest has listed.
func createPlaceholders(dir string, entries map[string]guestFile) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, entry := range entries {
		if entry.isFolder() {
			err = root.MkdirAll(name, 0o700)
		} else if err = root.MkdirAll(path.Dir(name), 0o700); err == nil {
			err = root.WriteFile(name, nil, 0o600)
		}
		if err != nil {
			return fmt.Errorf("comparing with the guest's files: %w", err)
		}
	}
	return nil
}
