package ansible

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"mctl/pkg/yaml11"
)

// runVariable holds the workspace's path in the environment of its run.
const runVariable = "MCTL_ANSIBLE_RUN"

const (
	workspacePrefix = "a" // short, for the sockets inside
	lockName        = "ansible-run.lock"
)

// A workspace is the private folder of one run.
type workspace struct {
	dir  string
	lock *flock.Flock // held for as long as the run lives
	// extraVars is a file without a name, or nil if it is not needed. Ansible opens it by extraVarsPath.
	extraVars     *os.File
	extraVarsPath string
	// These are files in dir, or empty if not needed.
	defaults    string
	varsSources []string
}

func newWorkspace(r Run) (workspace, error) {
	dir, err := os.MkdirTemp(r.TempDir, workspacePrefix)
	if err != nil {
		return workspace{}, err
	}
	w := workspace{dir: dir}
	if err = w.takeLock(); err == nil {
		err = errors.Join(os.Mkdir(w.sockets(), 0o700), w.addCallbacks(r), w.addExtraVars(r))
	}
	for _, folder := range append([]string{r.Dir}, r.VarsFrom...) {
		if err == nil {
			err = w.addVarsSource(folder)
		}
	}
	if err != nil {
		w.remove()
		return workspace{}, err
	}
	return w, nil
}

func (w *workspace) sockets() string   { return filepath.Join(w.dir, "s") }
func (w *workspace) callbacks() string { return filepath.Join(w.dir, "callbacks") }
func (w *workspace) caches() string    { return filepath.Join(w.dir, "caches") }
func (w *workspace) report() string    { return filepath.Join(w.dir, "report.json") }

// marker is an environment entry that only this run's processes have.
func (w *workspace) marker() string { return runVariable + "=" + w.dir }

// takeLock gives the lock file its final name only once it is locked, so that Sweep never finds it
// unlocked.
func (w *workspace) takeLock() error {
	w.lock = flock.New(filepath.Join(w.dir, "new.lock"), flock.SetPermissions(0o600))
	if err := w.lock.Lock(); err != nil {
		return err
	}
	return os.Rename(w.lock.Path(), filepath.Join(w.dir, lockName))
}

// remove deletes the lock file last, so that Sweep can finish an interrupted removal.
func (w *workspace) remove() {
	if w.extraVars != nil {
		w.extraVars.Close()
	}
	entries, _ := os.ReadDir(w.dir)
	for _, entry := range entries {
		if entry.Name() != lockName {
			_ = os.RemoveAll(filepath.Join(w.dir, entry.Name()))
		}
	}
	_ = os.RemoveAll(w.dir)
	_ = w.lock.Unlock()
}

// Sweep removes the workspaces of killed runs, and closes their SSH
// connections. It skips folders without the lock file.
func Sweep(tempDir string) {
	entries, _ := os.ReadDir(tempDir)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), workspacePrefix) {
			continue
		}
		w := workspace{dir: filepath.Join(tempDir, entry.Name())}
		w.lock = flock.New(filepath.Join(w.dir, lockName), flock.SetFlag(os.O_RDWR))
		if abandoned, _ := w.lock.TryLock(); abandoned {
			closeMasters(w.sockets())
			w.remove()
		}
	}
}

//go:embed mctl_connection.py
var connectionCallback string

//go:embed mctl_localhost.py
var localhostCallback string

func (w *workspace) addCallbacks(r Run) error {
	err := errors.Join(addPlugin(w.callbacks(), "mctl_report", reportCallback), addPlugin(w.callbacks(), "mctl_connection", connectionCallback))
	if r.Limit != nil && userLimit(r.userArgs()) == "" {
		err = errors.Join(err, addPlugin(w.callbacks(), "mctl_localhost", localhostCallback))
	}
	return err
}

func addPlugin(folder, name, source string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, name+".py"), []byte(source), 0o600)
}

// addExtraVars uses a file because any user can read a command line. The file loses its name
// before it is written, so nothing is left of it however mctl ends.
func (w *workspace) addExtraVars(r Run) error {
	if len(r.ExtraVars) == 0 {
		return nil
	}
	text, err := yaml11.Marshal(yaml11.Sorted(r.ExtraVars))
	if err != nil {
		return fmt.Errorf("extra_vars: %w", err)
	}
	if w.extraVars, err = os.CreateTemp(w.dir, ""); err != nil {
		return err
	}
	if err := os.Remove(w.extraVars.Name()); err != nil {
		return err
	}
	if _, err := w.extraVars.WriteAt(text, 0); err != nil {
		return err
	}

	self, err := os.Readlink("/proc/self")
	if err != nil {
		w.extraVarsPath = "/dev/fd/3"
		return nil //nolint:nilerr // macOS has no /proc
	}
	// This is mctl's own descriptor, since a step's `command` may close those that it inherits. Ansible
	// resolves links itself, and would arrive at "NAME (deleted)", so a link of that name leads back.
	descriptor := fmt.Sprintf("/proc/%s/fd/%d", self, w.extraVars.Fd())
	if w.extraVarsPath, err = os.Readlink(descriptor); err != nil {
		return err
	}
	return os.Symlink(descriptor, w.extraVarsPath)
}

// inherited returns the files that Ansible gets beside its standard three.
func (w *workspace) inherited() []*os.File {
	if w.extraVars == nil {
		return nil
	}
	return []*os.File{w.extraVars}
}

// addDefaults makes an inventory without hosts, whose vars lose to all of the user's.
func (w *workspace) addDefaults(vars yaml11.Mapping) error {
	text, err := yaml11.Marshal(yaml11.Mapping{{Key: "all", Value: yaml11.Mapping{{Key: "vars", Value: vars}}}})
	if err != nil {
		return err
	}
	w.defaults = filepath.Join(w.dir, "defaults.yaml")
	return os.WriteFile(w.defaults, text, 0o600)
}

// addVarsSource makes an inventory without hosts, beside links to a folder's
// group_vars and host_vars: Ansible looks for those only beside inventories
// and playbooks.
func (w *workspace) addVarsSource(folder string) error {
	dir := filepath.Join(w.dir, fmt.Sprint("vars", len(w.varsSources)))
	var found bool
	for _, name := range []string{"group_vars", "host_vars"} {
		target := filepath.Join(folder, name)
		if info, err := os.Stat(target); err != nil || !info.IsDir() {
			continue
		}
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(target, filepath.Join(dir, name))); err != nil {
			return err
		}
		found = true
	}
	if !found {
		return nil
	}
	source := filepath.Join(dir, "lab-vars.yaml")
	w.varsSources = append(w.varsSources, source)
	return os.WriteFile(source, []byte("all: {}\n"), 0o600)
}
