//go:build realvm

package vm

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// lean begins the machinefile of a lab of small boxes. More defaults may follow it.
const lean = `
defaults:
  image: ${env:LEAN}
  memory: 256MiB
  boot_timeout: 3m
`

// A lab is a folder in which a test runs mctl. When the test ends, the lab is
// destroyed, and the test fails if that leaves anything behind.
type lab struct {
	t *testing.T
	backend
	dir string
	env []string
}

func newLab(t *testing.T, b backend, machinefile string) *lab {
	t.Helper()
	return newLabIn(t, b, "lab", machinefile)
}

func newLabIn(t *testing.T, b backend, folder, machinefile string) *lab {
	t.Helper()
	if b == remote {
		needFarHost(t)
	}
	root, err := os.MkdirTemp(scratch, "t")
	if err != nil {
		t.Fatal(err)
	}
	l := &lab{t: t, backend: b, dir: filepath.Join(root, folder)}
	sh(t, "mkdir", "-p", l.dir)
	sh(t, "chown", "-R", b.user, root)
	l.write("machinefile.yaml", machinefile)
	t.Cleanup(l.destroy)
	return l
}

// part runs a subtest on the lab's guests, so that its failure does not hide the later parts.
func (l *lab) part(name string, test func(t *testing.T, l *lab)) {
	l.t.Run(name, func(t *testing.T) {
		shared := *l
		shared.t = t
		test(t, &shared)
	})
}

// write puts a file, which may be run, into the lab's folder.
func (l *lab) write(name, content string) {
	l.t.Helper()
	path := l.path(name)
	sh(l.t, "mkdir", "-p", filepath.Dir(path))
	writeFile(l.t, path, content)
	sh(l.t, "chmod", "755", path)
	sh(l.t, "chown", l.user, path, filepath.Dir(path))
}

// edit changes the machinefile.
func (l *lab) edit(old, replacement string) {
	l.t.Helper()
	text := l.read("machinefile.yaml")
	contains(l.t, text, old)
	l.write("machinefile.yaml", strings.Replace(text, old, replacement, 1))
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) read(name string) string {
	l.t.Helper()
	return readFile(l.t, l.path(name))
}

// program returns a process that runs in the lab's folder, as its user.
func (l *lab) program(name string, args ...string) *exec.Cmd {
	if name == "mctl" {
		name = filepath.Join(scratch, "bin", name)
	}
	command := l.command(name, args...)
	command.Dir, command.Env = l.dir, append(command.Env, l.env...)
	return command
}

// A process is one run of a program. Its output may be read while it runs.
type process struct {
	t *testing.T
	*exec.Cmd
	stdout, stderr syncBuffer
}

func (l *lab) startProgram(command *exec.Cmd) *process {
	l.t.Helper()
	p := &process{t: l.t, Cmd: command}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	if err := p.Start(); err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
	})
	return p
}

// start runs mctl in the background.
func (l *lab) start(args ...string) *process {
	l.t.Helper()
	return l.startProgram(l.program("mctl", args...))
}

// output returns all that the process has printed so far.
func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

// awaitOutput waits until the process has printed text.
func (p *process) awaitOutput(text string) {
	p.t.Helper()
	eventually(p.t, "it prints "+text, func() bool { return strings.Contains(p.output(), text) })
}

// exits waits for the process, which must end with that status (-1: a signal).
func (p *process) exits(status int) *process {
	p.t.Helper()
	if err := p.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		p.t.Fatal(err)
	}
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s %s: exit status %d, want %d\n%s", filepath.Base(p.Path), strings.Join(p.Args[1:], " "), got, status, p.output())
	}
	return p
}

// run runs mctl, which must succeed, and returns its stdout without the last newline.
func (l *lab) run(args ...string) string {
	l.t.Helper()
	return strings.TrimSuffix(l.start(args...).exits(0).stdout.String(), "\n")
}

// says runs mctl, which must end with that status and print all the texts. It
// returns all that was printed.
func (l *lab) says(status int, args []string, texts ...string) string {
	l.t.Helper()
	output := l.start(args...).exits(status).output()
	contains(l.t, output, texts...)
	return output
}

// words splits a command line that needs no quoting.
func words(line string) []string { return strings.Fields(line) }

// ssh runs a command, which must succeed, in a guest.
func (l *lab) ssh(machine, command string) string {
	l.t.Helper()
	return l.run("ssh", machine, "-c", command)
}

type machineStatus struct {
	Name, State, IP string
	Networks        map[string]string
	SSH             struct {
		Host, User, Key string
		Port            int
	}
	Provisioned bool
	Notes       []string
}

func (l *lab) status() map[string]machineStatus {
	l.t.Helper()
	var status struct{ Machines []machineStatus }
	if err := json.Unmarshal([]byte(l.run("status", "--json")), &status); err != nil {
		l.t.Fatal(err)
	}
	machines := map[string]machineStatus{}
	for _, m := range status.Machines {
		machines[m.Name] = m
	}
	return machines
}

// identity returns the lab's id, and how the names of its libvirt objects begin.
// Both are empty while it has no machines.
func (l *lab) identity() (id, prefix string) {
	var record struct{ ID, Slug string }
	if data, err := os.ReadFile(l.path(".mctl/lab.json")); err != nil || json.Unmarshal(data, &record) != nil {
		return "", ""
	}
	return record.ID, "mctl-" + record.Slug + "-" + record.ID
}

// domain returns what libvirt calls a machine.
func (l *lab) domain(machine string) string {
	_, prefix := l.identity()
	return prefix + "-" + machine
}

// destroy removes the lab, and checks that nothing of it stays.
func (l *lab) destroy() {
	l.t.Helper()
	id, _ := l.identity()
	if id == "" {
		return
	}
	l.run("destroy", "-f")
	l.checkGone(id)
}

func (l *lab) checkGone(id string) {
	l.t.Helper()
	// Other tests change these folders, so a file that vanishes is no error.
	files, _ := exec.Command("find", home(l.user), "/etc/libvirt", "/var/lib/libvirt", "-name", "*"+id+"*", "-not", "-name", "*.log", "-not", "-name", "domain-*").Output()
	everything := []string{
		l.virsh(l.t, "list", "--all"), l.virsh(l.t, "net-list", "--all"), l.volumes(), string(files),
	}
	for line := range strings.Lines(strings.Join(everything, "\n")) {
		if strings.Contains(line, id) {
			l.t.Errorf("left behind: %.300s", line)
		}
	}
	checkEnded(l.t, id)
}

// checkEnded fails if a process with that text in its arguments lives on. One that has had its signal needs a moment.
func checkEnded(t *testing.T, text string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		left := slices.DeleteFunc(strings.Split(sh(t, "ps", "axww"), "\n"), func(line string) bool { return !strings.Contains(line, text) })
		if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Errorf("still running: %.300q", left)
			return
		}
	}
}

// volumes lists the default pool, which a lab that names another does not make.
func (l *lab) volumes() string {
	l.t.Helper()
	if !strings.Contains(l.virsh(l.t, "pool-list", "--all", "--name"), "default") {
		return ""
	}
	return l.virsh(l.t, "vol-list", "default")
}

// eventually waits for something that must come.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	patience := 4 * time.Minute
	if soaking() { // its guests are larger, and more of them share a core
		patience = 20 * time.Minute
	}
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got: %v\nwant: %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
