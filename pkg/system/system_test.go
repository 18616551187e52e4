package system

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func find(id int) (Process, bool) {
	all := Processes()
	if i := slices.IndexFunc(all, func(p Process) bool { return p.ID == id }); i >= 0 {
		return all[i], true
	}
	return Process{}, false
}

func TestAProcessIsListedWithWhatItWasGivenUntilItEnds(t *testing.T) {
	child := exec.Command("sh", "-c", "echo; read -r _", "a b")
	child.Env = []string{"MARK=1"}
	stdin, _ := child.StdinPipe()
	stdout, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = stdout.Read(make([]byte, 1))
	self, _ := find(os.Getpid())
	p, _ := find(child.Process.Pid)
	if p.Parent != self.ID || p.Started < self.Started || !slices.Equal(p.Args(), child.Args) || !slices.Contains(p.Environ(), "MARK=1") {
		t.Errorf("got %+v with %q and %q", p, p.Args(), p.Environ())
	}
	_, _ = stdin.Close(), child.Wait()
	if _, found := find(p.ID); found || len(p.Args()) > 0 {
		t.Error("a process that has ended is still listed")
	}
}

func TestAFoldersMountPointAndFreeSpaceAreThoseOfItsFilesystem(t *testing.T) {
	dir := t.TempDir()
	if mount := MountPoint(dir); mount == dir || !strings.HasPrefix(dir, mount) || MountPoint("/dev") != "/dev" {
		t.Errorf("%s is on %s, and /dev on %s", dir, mount, MountPoint("/dev"))
	}
	if free, err := FreeSpace(dir); free <= 0 || err != nil {
		t.Errorf("got %d, %v", free, err)
	}
	if _, err := FreeSpace(dir + "/missing"); err == nil {
		t.Error("a missing folder has free space")
	}
}
