package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gofrs/flock"
)

// DefaultInstance is what users call a folder's own lab. Inside mctl it has no name.
const DefaultInstance = "default"

// CheckInstance says why a name cannot be an instance's.
func CheckInstance(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}$`).MatchString(name) {
		return fmt.Errorf("%q cannot name an instance: use up to 63 letters, digits, -, _ and ., and do not start with - or .", name)
	}
	return nil
}

func (d Dir) instancesDir() string { return filepath.Join(d.labDir, Folder, "instances") }

// Instance returns the state folder of the named lab of the same folder.
func (d Dir) Instance(name string) Dir {
	if name == "" || name == DefaultInstance {
		return At(d.labDir)
	}
	return Dir{labDir: d.labDir, root: filepath.Join(d.instancesDir(), filepath.Base(name)), instance: name}
}

// Name returns the instance's name, which is empty for the default one.
func (d Dir) Name() string { return d.instance }

func (d Dir) allInstances() []Dir {
	all := []Dir{At(d.labDir)}
	entries, _ := os.ReadDir(d.instancesDir())
	for _, entry := range entries {
		all = append(all, d.Instance(entry.Name()))
	}
	return all
}

// Instances returns those of the folder that have a lab, the default one first.
func (d Dir) Instances() []Dir {
	return slices.DeleteFunc(d.allInstances(), func(instance Dir) bool {
		_, err := os.Stat(instance.labFile())
		return err != nil
	})
}

// The instance of a `mctl test` has a file that the test holds a lock on. If nobody holds that
// lock, the test was killed.
func (d Dir) testFile() string { return filepath.Join(d.root, "test") }

// A Claim keeps an instance from being taken for that of a test that was killed.
type Claim struct {
	dir  Dir
	lock *flock.Flock
}

// ErrInstanceTaken says that another test has an instance.
var ErrInstanceTaken = errors.New("another `mctl test` is using it")

// ClaimForTest marks the instance as one that is to go when this process ends.
func (d Dir) ClaimForTest() (Claim, error) {
	if err := d.create(); err != nil {
		return Claim{}, err
	}
	// The file has its lock before it has its name.
	lock := flock.New(fmt.Sprintf("%s.%d", d.testFile(), os.Getpid()), flock.SetPermissions(0o600))
	defer os.Remove(lock.Path())
	err := lock.Lock()
	if err == nil {
		err = os.Link(lock.Path(), d.testFile())
	}
	if errors.Is(err, fs.ErrExist) {
		err = ErrInstanceTaken
	}
	if err != nil {
		return Claim{}, errors.Join(err, lock.Close())
	}
	return Claim{d, lock}, nil
}

// ClaimIfAbandoned takes over the instance of a test that was killed.
func (d Dir) ClaimIfAbandoned() (c Claim, abandoned bool) {
	lock := flock.New(d.testFile(), flock.SetFlag(os.O_RDONLY))
	locked, _ := lock.TryLock()
	// A test that ends removes the file before it lets go.
	if _, err := os.Stat(d.testFile()); !locked || err != nil {
		_ = lock.Close()
		return Claim{}, false
	}
	return Claim{d, lock}, true
}

// Abandoned claims the folder's instances whose tests were killed.
func (d Dir) Abandoned() (claims []Claim) {
	for _, instance := range d.allInstances() {
		if claim, abandoned := instance.ClaimIfAbandoned(); abandoned {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Instance returns the name of the one that is claimed.
func (c Claim) Instance() string { return c.dir.instance }

// Release leaves the instance for the next test or prune to remove.
func (c Claim) Release() { _ = c.lock.Close() }

// Keep makes the instance an ordinary one.
func (c Claim) Keep() error { return errors.Join(os.Remove(c.dir.testFile()), c.lock.Close()) }

// Remove deletes the state folder of an instance whose lab is gone.
func (c Claim) Remove() error {
	defer c.dir.returnToOwner()
	return errors.Join(os.RemoveAll(c.dir.root), c.lock.Close())
}

// Runs returns the folders of the runs, the latest first.
func (d Dir) Runs() (folders []string) {
	entries, _ := os.ReadDir(filepath.Join(d.root, "runs"))
	for _, entry := range slices.Backward(entries) {
		folders = append(folders, filepath.Join(d.root, "runs", entry.Name()))
	}
	return folders
}

// Scratch returns a folder for what only the holder of the lab's lock needs. The next holder removes it.
func (d Dir) Scratch() string { return filepath.Join(d.root, "scratch") }

// ArtifactsDir returns where the evidence of a test goes, unless the user names a folder.
func (d Dir) ArtifactsDir() string { return filepath.Join(d.labDir, Folder, "artifacts", d.instance) }

// SaveForCommand stores a file that a test's host command is to read, and returns its path.
func (d Dir) SaveForCommand(name string, content []byte) (string, error) {
	path := filepath.Join(d.root, name)
	return path, writeFile(path, content, 0o600)
}

// CreateCommandLog creates the file for that command's output, in the folder of the test's run.
func (d Dir) CreateCommandLog() (*os.File, error) {
	dir := append(d.Runs(), d.root)[0]
	return os.OpenFile(filepath.Join(dir, "command.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}
