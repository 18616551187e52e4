package copy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// CheckFolder says why a folder of the host cannot be synced.
func CheckFolder(from string) error {
	resolved, err := filepath.EvalSymlinks(from)
	if err != nil {
		return fmt.Errorf("cannot sync %s: %w", from, Cause(err))
	}
	if slices.Contains(strings.Split(resolved, "/"), stateFolder) {
		return fmt.Errorf("cannot sync %s: %s holds the machines' keys, and never goes to a guest", from, stateFolder)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot sync %s: it is not a folder", from)
	}
	return nil
}

// Sync brings one folder up to date in the guest, with root's rights if the user can have them. It needs
// rsync on neither side. folders are all the machine's, of any type: one that lies inside this one is
// safe from its deletes. leftOut names the guest's files that it did not replace, because logins need them.
func (g Guest) Sync(ctx context.Context, folder machinefile.Sync, folders []machinefile.Sync) (leftOut []string, err error) {
	return g.Update(ctx, folder, folders, nil)
}

// Update is Sync for a guest whose other files are to stay as they are. only has the names that the host
// has changed, added or removed, with false if only the mode has changed. If it is nil, all are synced.
func (g Guest) Update(ctx context.Context, folder machinefile.Sync, folders []machinefile.Sync, only map[string]bool) (leftOut []string, err error) {
	if err := CheckFolder(folder.From); err != nil {
		return nil, err
	}
	c, err := g.sync(ctx, folder, folders, only)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("syncing %s: %w", folder.To, err))
	}
	return c.leftOut, nil
}

func (g Guest) sync(ctx context.Context, folder machinefile.Sync, folders []machinefile.Sync, only map[string]bool) (changes, error) {
	files, err := listHost(folder)
	if err != nil {
		return changes{}, err
	}
	d, err := g.prepare(ctx, folder.To)
	if err != nil {
		return changes{}, err
	}
	if folder.Delete && d.isSystemFolder(".") {
		return changes{}, errors.New("`delete` would remove what the guest needs to run and to let mctl log in: leave it out, or sync to a folder further down")
	}
	c := comparison{destination: d, files: files, folder: folder, folders: folders, only: only}
	if only != nil {
		if err := c.narrow(ctx); err != nil {
			return changes{}, err
		}
	}
	if err := c.readGuest(ctx); err != nil {
		return changes{}, err
	}
	todo, err := c.changes()
	if err != nil {
		return changes{}, err
	}
	return todo, d.apply(ctx, todo)
}

// narrow removes from the guest those of c.only that the host no longer has, and keeps the comparison
// to the others and the folders around them.
func (c *comparison) narrow(ctx context.Context) error {
	gone, around := maps.Clone(c.only), map[string]bool{".": true}
	c.needed = map[string]bool{".": true}
	for _, file := range c.files {
		delete(gone, file.name)
		sent, listed := c.only[file.name]
		for name := file.name; listed && name != "."; name = path.Dir(name) {
			around[name], c.needed[name] = true, c.needed[name] || sent
		}
	}
	c.files, c.folder.Delete = slices.DeleteFunc(c.files, func(file hostFile) bool { return !around[file.name] }), false
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(gone)), func(name string) bool {
		return c.isLoginFile(name) || c.keepsAttributes(name) || c.inOtherFolder(name)
	})
	slices.Reverse(names) // what is inside a folder goes before it, and a folder stays if a step has put something there
	return c.forEach(ctx, names, nil, "sh", "-c", `for name; do if [ -d "$name" ] && [ ! -L "$name" ]; then rmdir "$name" 2>/dev/null; else rm -f "$name" || exit; fi; done; exit 0`, "sh")
}

// A hostFile is a file, folder or link that a sync sends, by its path inside the synced folder.
type hostFile struct {
	name, path string
	info       fs.FileInfo
}

// listHost returns what a sync sends: the folder itself, and then each folder before what is in it.
func listHost(folder machinefile.Sync) (files []hostFile, err error) {
	root, err := os.OpenRoot(folder.From)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	files, rules := []hostFile{{".", folder.From, info}}, ParseExcludes(folder.Exclude)
	err = Walk(root, ".", func(name string, isFolder bool) bool { return !rules.Has(name, isFolder) }, func(name string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // it has just gone
			return nil
		}
		if err == nil && info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 {
			files = append(files, hostFile{name, filepath.Join(folder.From, name), info})
		}
		return err
	})
	return files, err
}

func isExcluded(rules Excludes, name string, isFolder bool) bool {
	return IsOwn(name) || rules.Has(name, isFolder)
}

// SyncedNames returns the files, folders and links that a sync sends, by their paths inside its folder.
func SyncedNames(folder machinefile.Sync) (names []string, err error) {
	files, err := listHost(folder)
	for _, file := range files {
		names = append(names, file.name)
	}
	return names, err
}

// apply makes the changes in the guest.
func (d destination) apply(ctx context.Context, c changes) error {
	slices.Sort(c.removeFolders)
	slices.Reverse(c.removeFolders) // what is inside a folder goes before it
	if err := d.forEach(ctx, c.removeFiles, nil, "rm", "-f"); err != nil {
		return err
	}
	if err := d.forEach(ctx, c.removeFolders, nil, "rmdir"); err != nil {
		return err
	}
	if c.takeFolder {
		if err := d.forEach(ctx, []string{"."}, nil, "chown", fmt.Sprintf("%d:%d", d.user.uid, d.user.gid)); err != nil {
			return err
		}
	}
	if len(c.send) > 0 {
		archive, finish := PipeArchive(func(w io.Writer) error { return pack(w, c.send, keepTimes) })
		// For any user but root, BusyBox's tar applies the umask. GNU's would warn of a clock that is a little behind.
		const settings = "[ \"$(id -u)\" = 0 ] || umask 0\nexport TAR_OPTIONS=--warning=no-timestamp\n"
		err := d.run(ctx, archive, nil, settings+unpackScript, "-xpf", "-")
		if err := cmp.Or(finish(), err); err != nil {
			return err
		}
	}
	for mode, names := range c.modes {
		if err := d.forEach(ctx, names, nil, "chmod", fmt.Sprintf("%o", uint32(mode))); err != nil {
			return err
		}
	}
	return nil
}
