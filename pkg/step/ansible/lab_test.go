package ansible

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	cryptossh "golang.org/x/crypto/ssh"

	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/testenv"
)

// patience only keeps a broken test from hanging.
const patience = 2 * time.Minute

// A testLab is a lab's folder with a home of its own. Its machines have no
// server behind them until serve is called.
type testLab struct {
	t        *testing.T
	lab      machinefile.Lab
	endpoint ssh.Endpoint
	// own has the machines that have a server to themselves.
	own    map[string]ssh.Endpoint
	home   string
	output *transcript
}

func newLab(t *testing.T, folder string, machines ...string) *testLab {
	t.Helper()
	root := t.TempDir()
	l := &testLab{t: t, home: filepath.Join(root, "home"), output: &transcript{}}
	l.lab.Dir = filepath.Join(root, folder)
	for _, name := range machines {
		l.lab.Machines = append(l.lab.Machines, machinefile.Machine{Name: name, Hostname: name + ".test"})
	}
	l.endpoint = ssh.Endpoint{
		Host: "127.0.0.1", Port: 1, User: must(user.Current()).Username,
		KeyFile: l.path(".mctl/key"), KnownHostsFile: l.path(".mctl/known_hosts"),
	}
	check(os.MkdirAll(l.lab.Dir, 0o700))
	writeFile(filepath.Join(l.home, ".ansible.cfg"), "") // hides the system's
	return l
}

func (l *testLab) state() state.Dir { return state.At(l.lab.Dir) }

func (l *testLab) inventory(down ...string) ([]byte, error) {
	return Inventory(&l.lab, l.state(), l.hosts(down...))
}

// needAnsible keeps a test that starts Ansible out of a short run.
func needAnsible(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it starts Ansible")
	}
}

func (l *testLab) path(name string) string { return filepath.Join(l.lab.Dir, name) }

func (l *testLab) write(name, text string) string {
	writeFile(l.path(name), text)
	return l.path(name)
}

// hosts returns the lab's machines as ready, but for those that are down.
func (l *testLab) hosts(down ...string) (hosts []guest.Host) {
	for i, m := range l.lab.Machines {
		if !slices.Contains(down, m.Name) {
			hosts = append(hosts, guest.Host{
				Name:     m.Name,
				SSH:      cmp.Or(l.own[m.Name], l.endpoint),
				IP:       netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}),
				Networks: map[string]netip.Addr{"back": netip.AddrFrom4([4]byte{198, 51, 100, byte(i + 1)})},
			})
		}
	}
	return hosts
}

// run writes the inventory and the playbooks, which go into a subfolder.
func (l *testLab) run(playbooks ...string) Run {
	l.t.Helper()
	needAnsible(l.t)
	command, err := Find()
	if err != nil {
		l.t.Fatal(err)
	}
	return l.runOf(command, playbooks...)
}

func (l *testLab) runOf(command string, playbooks ...string) Run {
	testenv.Slow(l.t) // Ansible takes a second to start
	short := must(os.MkdirTemp("", "m"))
	l.t.Cleanup(func() { _ = os.RemoveAll(short) })
	r := Run{
		Ansible:   machinefile.Ansible{Command: command},
		GalaxyDir: l.path(".mctl/galaxy"),
		Dir:       l.lab.Dir,
		Inventory: l.write(".mctl/runs/1/inventory.yaml", string(must(l.inventory()))),
		Environ: []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + l.home, "LC_ALL=C.UTF-8",
			"ANSIBLE_GATHERING=explicit", "ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3",
			"ANSIBLE_REMOTE_TEMP=" + filepath.Join(l.home, "remote"),
			// An ordinary user's sshd cannot make a terminal where /dev/pts is mounted without its group.
			fmt.Sprint("ANSIBLE_SSH_USETTY=", os.Geteuid() == 0),
		},
		TempDir: short,
		Output:  l.output,
	}
	for _, m := range l.lab.Machines {
		r.Hosts = append(r.Hosts, m.Name)
	}
	for i, text := range playbooks {
		r.Playbooks = append(r.Playbooks, l.write(fmt.Sprintf("plays/%d.yml", i), text))
	}
	return r
}

func (l *testLab) play(r Run) {
	l.t.Helper()
	if err := r.Play(l.t.Context()); err != nil {
		l.t.Fatalf("%v\n%s", err, l.output)
	}
}

// tool runs another of Ansible's commands on the run's inventory, without any
// of Play's settings.
func (l *testLab) tool(r Run, name string, args ...string) []byte {
	l.t.Helper()
	cmd := exec.Command(name, append([]string{"-i", r.Inventory}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = r.Dir, r.Environ, l.output
	out, err := cmd.Output()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s%s", name, err, out, l.output)
	}
	return out
}

// serve gives all machines one server, and returns its log.
func (l *testLab) serve() *transcript {
	l.t.Helper()
	return l.serveAt(&l.endpoint, "all")
}

// serveApart gives a machine a new server and new keys. Its sessions have label in $SERVER.
func (l *testLab) serveApart(machine, label string) *transcript {
	l.t.Helper()
	endpoint := l.endpoint
	endpoint.KeyFile, endpoint.KnownHostsFile = l.state().KeyFile(machine), l.state().KnownHostsFile(machine)
	log := l.serveAt(&endpoint, label)
	if l.own == nil {
		l.own = map[string]ssh.Endpoint{}
	}
	l.own[machine] = endpoint
	return log
}

// serveAt starts an sshd for each connection to a loopback port, and returns their common log.
func (l *testLab) serveAt(endpoint *ssh.Endpoint, label string) *transcript {
	l.t.Helper()
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		if sshd, err = exec.LookPath("/usr/sbin/sshd"); err != nil {
			l.t.Fatal("sshd is missing: install openssh-server")
		}
	}
	if os.Geteuid() == 0 {
		check(os.MkdirAll("/run/sshd", 0o755)) // root's sshd insists on it
	}
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	endpoint.Port = listener.Addr().(*net.TCPAddr).Port

	file := func(name string) string { return filepath.Join(l.home, label, name) }
	hostKey, authorized, config, logFile := file("host_key"), file("authorized_keys"), file("sshd_config"), file("sshd.log")
	pin(*endpoint, newKey(hostKey))
	writeFile(authorized, string(cryptossh.MarshalAuthorizedKey(newKey(endpoint.KeyFile))))
	writeFile(config, fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %s\nStrictModes no\nUsePAM no\nPermitUserRC no\n"+
		"LogLevel VERBOSE\nAcceptEnv FROM_*\nSetEnv HOME=%s SERVER=%s\nSubsystem sftp internal-sftp\n",
		hostKey, authorized, l.home, label))

	log := &transcript{file: logFile}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			socket := must(conn.File())
			cmd := exec.CommandContext(l.t.Context(), sshd, "-i", "-f", config, "-E", logFile)
			cmd.Stdin, cmd.Stdout = socket, socket
			if cmd.Start() == nil {
				wg.Go(func() { _ = cmd.Wait() })
			}
			socket.Close()
			conn.Close()
		}
	})
	l.t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return log
}

func pin(endpoint ssh.Endpoint, key cryptossh.PublicKey) {
	writeFile(endpoint.KnownHostsFile, "* "+string(cryptossh.MarshalAuthorizedKey(key)))
}

func newKey(path string) cryptossh.PublicKey {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	writeFile(path, string(pem.EncodeToMemory(must(cryptossh.MarshalPrivateKey(private, "")))))
	return must(cryptossh.NewPublicKey(public))
}

// A transcript is text that a test reads while it grows, in memory or in file.
type transcript struct {
	file string
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	if s.file != "" {
		text, _ := os.ReadFile(s.file)
		return string(text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) has(text string) bool { return strings.Contains(s.String(), text) }

func (s *transcript) await(t *testing.T, text string) {
	t.Helper()
	if !eventually(func() bool { return s.has(text) }) {
		t.Fatalf("%q never appeared in:\n%s", text, s)
	}
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// requireEnded fails if a process that holds one of the texts lives on. An SSH master hangs up a moment
// before it exits, while one that was forgotten would stay for a minute.
func requireEnded(t *testing.T, texts ...string) {
	t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for _, text := range texts {
		for left := processesNaming(text); len(left) > 0; left = processesNaming(text) {
			if time.Now().After(deadline) {
				t.Fatalf("still running: %q", left)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// processesNaming returns the command lines of the live processes that hold text.
func processesNaming(text string) []string {
	var found []string
	for _, proc := range must(procfs.AllProcs()) {
		args, _ := proc.CmdLine()
		if line := strings.Join(args, " "); strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found
}

func decode[T any](text []byte) (value T) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	check(decoder.Decode(&value))
	return value
}

func writeFile(path, text string) {
	check(os.MkdirAll(filepath.Dir(path), 0o700))
	check(os.WriteFile(path, []byte(text), 0o600))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// played returns the hosts in the recaps that Ansible printed.
func (l *testLab) played() []string {
	plain := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(l.output.String(), "")
	var hosts []string
	for _, match := range regexp.MustCompile(`(?m)^(\S+) +: ok=`).FindAllStringSubmatch(plain, -1) {
		hosts = append(hosts, match[1])
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
