package copy

import (
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// A comparison has both sides of a sync.
type comparison struct {
	destination
	folder  machinefile.Sync
	folders []machinefile.Sync // all the machine's
	files   []hostFile
	// only is as in Update, and needed has those of its names that are sent, with the folders around them.
	only, needed map[string]bool
	present      map[string]guestFile
	// sameContent has the files whose times leave a doubt, and whose checksums agree.
	sameContent map[string]bool
}

// changes are what a sync has to do in the guest.
type changes struct {
	removeFiles, removeFolders []string
	takeFolder                 bool // the synced folder itself is to become the login user's
	send                       []entry
	modes                      map[fs.FileMode][]string // of entries that are not sent
	leftOut                    []string
}

// readGuest learns what the guest has. It enters only the folders that the host has or that are to be deleted,
// so that what is excluded costs nothing.
func (c *comparison) readGuest(ctx context.Context) error {
	c.present = map[string]guestFile{}
	listed := map[string]bool{}
	var folders []string
	for _, file := range c.files {
		if file.info.IsDir() {
			folders = append(folders, file.name)
		}
	}
	for len(folders) > 0 {
		if err := c.list(ctx, folders, c.present); err != nil {
			return err
		}
		for _, name := range folders {
			listed[name] = true
		}
		strays, _ := c.strays()
		folders = slices.DeleteFunc(strays, func(name string) bool { return listed[name] || !c.present[name].mode.IsDir() })
	}
	return c.compareContents(ctx)
}

// strays returns the guest's entries that `delete` applies to, and the folders that hold something which it spares.
func (c *comparison) strays() (names []string, holdSpared map[string]bool) {
	if !c.folder.Delete {
		return nil, nil
	}
	unmatched, rules, holdSpared := maps.Clone(c.present), ParseExcludes(c.folder.Exclude), map[string]bool{}
	for _, file := range c.files {
		if unmatched[file.name].mode.IsDir() == file.info.IsDir() {
			delete(unmatched, file.name)
		}
	}
	for name, theirs := range unmatched {
		isMount := theirs.mode.IsDir() && theirs.device != c.present[path.Dir(name)].device
		if !isExcluded(rules, name, theirs.mode.IsDir()) && !isMount && !c.inOtherFolder(name) && !c.keepsAttributes(name) && !c.inSSHFolder(name) {
			names = append(names, name)
			continue
		}
		for ; name != "."; name = path.Dir(name) {
			holdSpared[name] = true
		}
	}
	return names, holdSpared
}

// inOtherFolder reports whether an entry belongs to another synced folder that lies inside this one,
// and has one of the types if any are given.
func (c *comparison) inOtherFolder(name string, types ...machinefile.SyncType) bool {
	return slices.ContainsFunc(c.folders, func(other machinefile.Sync) bool {
		inside, nested := strings.CutPrefix(other.To, c.folder.To+"/")
		return nested && strings.HasPrefix(name+"/", inside+"/") && (len(types) == 0 || slices.Contains(types, other.Type))
	})
}

// compareContents is for guests with BusyBox, whose tar drops the fraction of a second. By their times
// alone, every file would be sent again, or else a second edit within a second would be missed.
func (c *comparison) compareContents(ctx context.Context) error {
	var doubtful []hostFile
	var names []string
	for _, file := range c.files {
		theirs, exists := c.present[file.name]
		ours := file.info.ModTime()
		if exists && theirs.mode.IsRegular() && file.info.Mode().IsRegular() && theirs.size == file.info.Size() &&
			theirs.modified.Unix() == ours.Unix() && theirs.modified.Nanosecond() == 0 && ours.Nanosecond() != 0 {
			doubtful, names = append(doubtful, file), append(names, file.name)
		}
	}
	var output strings.Builder
	if err := c.forEach(ctx, names, &output, "sh", "-c", `md5sum "$@" 2>/dev/null; exit 0`, "sh"); err != nil {
		return err
	}
	sums := map[string]string{} // a name that is misread has none, and is sent again
	for line := range strings.SplitSeq(output.String(), "\n") {
		sum, name, _ := strings.Cut(line, "  ./")
		sums[name] = sum
	}
	c.sameContent = map[string]bool{}
	for _, file := range doubtful {
		sum, err := checksum(file.path)
		c.sameContent[file.name] = err == nil && sum == sums[file.name]
	}
	return nil
}

func checksum(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := md5.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// changes works out what makes the guest's folder like the host's. What is replaced keeps its owner, and
// what is new gets that of its folder, so that a sync does not undo a step's chown.
func (c *comparison) changes() (changes, error) {
	todo := changes{modes: map[fs.FileMode][]string{}}
	remove := map[string]bool{}
	strays, holdSpared := c.strays()
	for _, name := range strays {
		remove[name] = !holdSpared[name]
	}
	owners := map[string]owner{} // of the folders
	for _, file := range c.files {
		name, mode := file.name, file.info.Mode()
		theirs, exists := c.present[name]
		sameType, fixed := exists && theirs.mode.Type() == mode.Type(), exists && c.keepsAttributes(name)
		owner := owners[path.Dir(name)]
		if exists {
			owner = theirs.owner
		}
		if name == "." && c.only == nil && !fixed && c.Privileged && owner.uid != c.user.uid {
			owner, todo.takeFolder = c.user, true
		}
		if mode.IsDir() {
			owners[name] = owner
		}
		switch {
		case c.inOtherFolder(name, machinefile.Shared): // which has it from its own exchange, and maybe newer
		case c.only != nil && !c.only[name] && (exists || !c.needed[name]):
			if _, listed := c.only[name]; listed && sameType && !fixed && !c.isLoginFile(name) && mode.Type() != fs.ModeSymlink {
				todo.modes[mode.Perm()] = append(todo.modes[mode.Perm()], name)
			}
		case c.isLoginFile(name):
			todo.leftOut = append(todo.leftOut, path.Join(c.path, name))
		case fixed && sameType && mode.IsDir():
		case fixed:
			return changes{}, fmt.Errorf("%s would take the place of %s, which the guest needs to let mctl log in: leave it out with `exclude`", file.path, path.Join(c.path, name))
		case sameType && (mode.IsDir() || c.sameContent[name] || (c.only == nil && theirs.size == file.info.Size() && theirs.modified.Equal(file.info.ModTime()))):
			if mode.Type() != fs.ModeSymlink && theirs.mode.Perm() != mode.Perm() {
				todo.modes[mode.Perm()] = append(todo.modes[mode.Perm()], name)
			}
		default:
			// BusyBox's tar replaces neither a folder by a file nor a file by a folder.
			if exists && !sameType {
				remove[name] = true
			}
			todo.send = append(todo.send, entry{file: file.path, name: name, staged: sameType && mode.IsRegular(), owner: owner})
		}
	}
	for name, goes := range remove {
		if goes && c.present[name].mode.IsDir() {
			todo.removeFolders = append(todo.removeFolders, name)
		} else if goes {
			todo.removeFiles = append(todo.removeFiles, name)
		}
	}
	return todo, nil
}
