//go:build realincus

package incus

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The tests share one cluster, whose members some of them kill, so they run one after another.

var binary, checkout string

func TestMain(m *testing.M) {
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// prepare builds mctl, and makes the member m1 the remote "rig" of the Incus client.
func prepare() (err error) {
	if os.Getenv("MCTL_RIG_INCUS") == "" || os.Getenv("MCTL_RIG") == "" {
		return fmt.Errorf("these tests run in hack/incus/rig: use `make test-incus`")
	}
	if checkout, err = filepath.Abs("../../../.."); err != nil {
		return err
	}
	binary = "/run/mctl-rig/it's 100% mctl/mctl" // its path goes into OpenSSH's and Ansible's settings
	build := []string{"go", "build", "-buildvcs=false", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build = append(build, "-race")
	}
	commands := [][]string{append(build, "mctl/cmd/mctl")}
	if !inVMRig() { // which has that remote already
		commands = append(commands, []string{"sh", "-c", `incus remote add rig "$(incus config trust add --quiet tests)"`})
	}
	for _, command := range commands {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, output)
		}
	}
	return nil
}

func soakOnly(t *testing.T) {
	if os.Getenv("MCTL_SOAK") == "" {
		t.Skip("it is part of make soak")
	}
}

// sh runs a command that has to pass, and returns its output.
func sh(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command(name, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func incus(t *testing.T, args ...string) string {
	t.Helper()
	return sh(t, "incus", args...)
}

// objects returns the addresses of all that mctl may make in Incus.
func objects(t *testing.T) (all []string) {
	t.Helper()
	for _, kind := range []string{"instances", "networks", "network-acls", "profiles"} {
		var addresses []string
		if err := json.Unmarshal([]byte(incus(t, "query", "/1.0/"+kind)), &addresses); err != nil {
			t.Fatal(err)
		}
		all = append(all, slices.DeleteFunc(addresses, func(a string) bool { return !strings.Contains(a, "/mctl") })...)
	}
	return all
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func equal[Value comparable](t *testing.T, what string, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// containers begins the machinefile of a lab on the remote. More defaults may follow it.
const containers = `
incus: {remote: rig}
defaults:
  kind: container
  image: incus:container
  memory: 256MiB
  boot_timeout: 2m
`

// A lab is a folder in which a test runs mctl, as a client that has only the remote.
type lab struct {
	t   *testing.T
	dir string
	env []string
}

// watched has the tests that look for leftovers once their last lab is destroyed.
var watched = map[*testing.T]bool{}

// newLab has the lab destroyed when the test ends. The test fails if that leaves anything in Incus.
func newLab(t *testing.T, machinefile string) *lab {
	t.Helper()
	home, err := os.MkdirTemp("/run/mctl-rig/", "t")
	if err != nil {
		t.Fatal(err)
	}
	l := &lab{t: t, dir: filepath.Join(home, "lab"), env: append(os.Environ(),
		"HOME="+home, "MCTL_HOME="+home+"/store", "MCTL_RUNTIME_DIR=/run/mctl", "INCUS_SOCKET=/nowhere", "GORACE=atexit_sleep_ms=0", "LC_ALL=C.UTF-8")}
	l.write("machinefile.yaml", machinefile)
	if !watched[t] {
		watched[t] = true
		before := objects(t)
		t.Cleanup(func() {
			if left := slices.DeleteFunc(objects(t), func(a string) bool { return slices.Contains(before, a) }); len(left) > 0 {
				t.Errorf("left in Incus: %s", left)
			}
		})
	}
	t.Cleanup(func() { l.ok("destroy", "-f") })
	return l
}

func (l *lab) write(name, content string) {
	l.t.Helper()
	path := filepath.Join(l.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		l.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) read(name string) string {
	l.t.Helper()
	content, err := os.ReadFile(filepath.Join(l.dir, name))
	if err != nil {
		l.t.Fatal(err)
	}
	return string(content)
}

func (l *lab) edit(old, replacement string) {
	l.t.Helper()
	text := l.read("machinefile.yaml")
	contains(l.t, text, old)
	l.write("machinefile.yaml", strings.Replace(text, old, replacement, 1))
}

// A process is one run of mctl. Its output may be read while it runs.
type process struct {
	t *testing.T
	*exec.Cmd
	stdout, stderr syncBuffer
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (l *lab) start(args ...string) *process {
	l.t.Helper()
	p := &process{t: l.t, Cmd: exec.Command(binary, args...)}
	p.Dir, p.Env, p.Stdout, p.Stderr = l.dir, l.env, &p.stdout, &p.stderr
	if err := p.Start(); err != nil {
		l.t.Fatal(err)
	}
	return p
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

// exits waits for that status, and returns all that was printed.
func (p *process) exits(status int) string {
	p.t.Helper()
	_ = p.Wait() // the status says it all
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("mctl %s ended with %d, not %d:\n%s", p.Args[1:], got, status, p.output())
	}
	return p.output()
}

func (l *lab) fails(status int, args ...string) string {
	l.t.Helper()
	return l.start(args...).exits(status)
}

func (l *lab) ok(args ...string) string {
	l.t.Helper()
	return l.fails(0, args...)
}

// print returns what a command writes to stdout.
func (l *lab) print(args ...string) string {
	l.t.Helper()
	p := l.start(args...)
	p.exits(0)
	return strings.TrimSpace(p.stdout.String())
}

// in runs a command in a guest, through OpenSSH.
func (l *lab) in(machine, command string) string {
	l.t.Helper()
	return l.print("ssh", machine, "--", command)
}

type machineStatus struct {
	Name, State, IP, Host string
	EngineName            string `json:"engine_name"`
	Networks              map[string]string
	Provisioned           bool
}

func (l *lab) status() map[string]machineStatus {
	l.t.Helper()
	var status struct{ Machines []machineStatus }
	if err := json.Unmarshal([]byte(l.print("status", "--json")), &status); err != nil {
		l.t.Fatal(err)
	}
	machines := map[string]machineStatus{}
	for _, m := range status.Machines {
		machines[m.Name] = m
	}
	return machines
}

// spread returns how many machines each member has, the fewest first.
func (l *lab) spread() string {
	counts := map[string]int{}
	for _, m := range l.status() {
		counts[m.Host]++
	}
	all := []int{counts["m1"], counts["m2"], counts["m3"]}
	slices.Sort(all)
	return fmt.Sprint(all)
}
