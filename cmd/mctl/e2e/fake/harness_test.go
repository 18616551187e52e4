//go:build rig

package fake

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
)

// A lab is a host of its own: a fake daemon, and under root a lab's folder and
// every other that mctl writes to.
type lab struct {
	t    *testing.T
	fake *fakevirt.Daemon
	root string
	// folder is the lab's own, below root.
	folder string
	// mctl is how its command lines begin.
	mctl []string
	env  []string
	// said is what the command after a kill printed.
	said string
	// The keys of the guests that a checkpoint was saved from, by machine.
	savedHostKeys, savedClientKeys map[string]string
}

func newLab(t *testing.T, o fakevirt.Options, machinefile string) *lab {
	t.Helper()
	root, err := os.MkdirTemp(scratch, "")
	must(t, err)
	l := &lab{t: t, fake: fakevirt.New(t, o), root: root, folder: "lab", mctl: []string{inScratch("mctl")}}
	t.Cleanup(func() {
		for pid := range l.fake.Processes() { // after a failure
			n, _ := strconv.Atoi(pid)
			_ = syscall.Kill(n, syscall.SIGKILL)
		}
		_ = os.RemoveAll(root)
	})
	for _, dir := range []string{"lab", "home", "tmp"} {
		must(t, os.Mkdir(l.path(dir), 0o700))
	}
	l.env = []string{
		"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8", "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"HOME=" + l.path("home"), "TMPDIR=" + l.path("tmp"), "MCTL_HOME=" + l.path("images"), "MCTL_RUNTIME_DIR=" + l.path("run"),
		"MCTL_URI=" + l.fake.URI, "BOX=" + inScratch("fake.box"), "CLOUD=" + inScratch("cloud.img"),
	}
	l.write("machinefile.yaml", machinefile)
	return l
}

// observe has the lab run the mctl that checks for leaked goroutines, and
// reports its cost.
func (l *lab) observe() {
	self, err := os.Executable()
	must(l.t, err)
	l.mctl, l.env = []string{self}, append(l.env, costVariable+"="+l.path("cost"))
}

// cost returns that of the last command.
func (l *lab) cost() (c cost) {
	data, err := os.ReadFile(l.path("cost"))
	must(l.t, err)
	must(l.t, json.Unmarshal(data, &c))
	return c
}

func (l *lab) path(name string) string { return filepath.Join(l.root, name) }

func (l *lab) write(name, content string) {
	must(l.t, os.WriteFile(l.path(l.folder+"/"+name), []byte(content), 0o600))
}

// command returns mctl with a command line that needs no quoting.
func (l *lab) command(line string) *exec.Cmd {
	args := strings.Fields(line)
	if inGuest, found := strings.CutPrefix(line, "exec -- "); found {
		args = []string{"exec", "--", inGuest} // one word is a line for the guest's shell
	}
	command := exec.Command(l.mctl[0], slices.Concat(l.mctl[1:], args)...)
	command.Dir, command.Env = l.path(l.folder), l.env
	return command
}

func (l *lab) try(line string) (output string, err error) {
	command := l.command(line)
	var out bytes.Buffer
	command.Stdout, command.Stderr = &out, &out
	if err = l.fake.Beside(command.Start); err == nil {
		err = command.Wait()
	}
	return out.String(), err
}

// run runs mctl, which must succeed, and returns all that it printed.
func (l *lab) run(line string) string {
	l.t.Helper()
	output, err := l.try(line)
	if err != nil {
		l.t.Fatalf("mctl %s: %v\n%s", line, err, output[max(0, len(output)-6000):])
	}
	return output
}

// labPrefix is how the names of a lab's objects begin.
var labPrefix = regexp.MustCompile(`mctl-lab-[0-9a-f]{12}-?`)

// files returns what a file holds in each guest that has it, by machine.
func (l *lab) files(path string) map[string]string {
	found := map[string]string{}
	for domain, content := range l.fake.Files(path) {
		found[labPrefix.ReplaceAllString(domain, "")] = strings.TrimSpace(content)
	}
	return found
}

func (l *lab) checkFiles(path string, want map[string]string) {
	l.t.Helper()
	if got := l.files(path); !maps.Equal(got, want) {
		l.t.Errorf("%s in the guests:\n got: %v\nwant: %v", path, got, want)
	}
}

// objects returns the daemon's objects of one kind, without the lab's prefix.
func (l *lab) objects(kind string) (found []string) {
	for _, line := range l.fake.Objects() {
		if object, is := strings.CutPrefix(line, kind+" "); is {
			found = append(found, labPrefix.ReplaceAllString(object, ""))
		}
	}
	return found
}

func (l *lab) checkDomains(want ...string) {
	l.t.Helper()
	if got := l.objects("domain"); !slices.Equal(got, want) {
		l.t.Errorf("the domains are %q, want %q", got, want)
	}
}

// checkNothingLeft is for after a destroy. Only cached images may stay.
func (l *lab) checkNothingLeft() {
	l.t.Helper()
	l.checkNothingLeftBut()
	if ids := l.checkpoints(); len(ids) > 0 {
		l.t.Errorf("left in the list of checkpoints: %q", ids)
	}
}

// checkNothingLeftBut also lets the objects stay that begin so.
func (l *lab) checkNothingLeftBut(kept ...string) {
	l.t.Helper()
	kept = append(kept, "volume mctl-base-")
	for _, object := range l.fake.Objects() {
		if !slices.ContainsFunc(kept, func(prefix string) bool { return strings.HasPrefix(object, prefix) }) {
			l.t.Errorf("left in libvirt: %s", object)
		}
	}
	// A process that was told to end may take a moment. One that lingers, such as
	// an SSH master, does so for a minute.
	for deadline := time.Now().Add(20 * time.Second); len(l.fake.Processes()) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Errorf("still running: %q", l.fake.Processes())
			break
		}
	}
	for _, dir := range []string{"lab", "run", "tmp"} {
		must(l.t, filepath.WalkDir(l.path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("PRIVATE KEY")) {
					l.t.Errorf("a private key is left in %s", path)
				}
			}
			return err
		}))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
