//go:build realvm

package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
)

// fixtureLab returns a copy of a lab under testdata, whose machines use that image.
func fixtureLab(t *testing.T, b backend, name, imageName string) *lab {
	t.Helper()
	l := newLabIn(t, b, name, "")
	l.env = []string{"LAB_IMAGE=" + image(imageName)}
	files, _ := filepath.Glob("../../../../testdata/labs/" + name + "/*")
	for _, file := range files {
		l.write(filepath.Base(file), readFile(t, file))
	}
	return l
}

// countPlaybooks notes each start of the real ansible-playbook in the file plays.
func (l *lab) countPlaybooks() {
	l.write("bin/ansible-playbook", fmt.Sprintf("#!/bin/sh\necho started >>%q\nexec %s \"$@\"\n", l.path("plays"), sh(l.t, "which", "ansible-playbook")))
	l.env = append(l.env, "PATH="+l.path("bin")+":/usr/bin:/usr/sbin:/bin")
}

// stateFiles returns the content and age of all in .mctl that says something.
func (l *lab) stateFiles() string {
	var listing strings.Builder
	err := filepath.WalkDir(l.path(".mctl"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "lock" {
			info, _ := entry.Info()
			fmt.Fprintln(&listing, path, info.ModTime(), info.Size())
		}
		return err
	})
	if err != nil {
		l.t.Fatal(err)
	}
	return listing.String()
}

type jsonEvent struct{ Event, Machine, Name, Message string }

func events(t *testing.T, stdout string) []jsonEvent {
	t.Helper()
	var all []jsonEvent
	for line := range strings.Lines(stdout) {
		var e jsonEvent
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatalf("%q is no event: %v", line, err)
		}
		all = append(all, e)
	}
	return all
}

// It keeps both cores busy, so it does not run beside other tests.
func TestSevenMachinesBootSideBySideAndGetOneAnsibleRun(t *testing.T) {
	type variant struct {
		backend
		image string
	}
	variants := []variant{{system, "lean.box"}}
	if soaking() {
		variants = []variant{{unprivileged, "lean.box"}}
	}
	if soakingLong() { // the README's lab has cloud guests side by side too
		variants = append(variants, variant{system, "lean.box"}, variant{system, "cloud.qcow2"}, variant{rootless, "cloud.qcow2"})
	}
	for _, v := range variants {
		t.Run(v.name+"/"+v.image, func(t *testing.T) { testSeven(t, fixtureLab(t, v.backend, "seven", v.image)) })
	}
}

func testSeven(t *testing.T, l *lab) {
	l.countPlaybooks()
	if !soakingLong() {
		// The same result, with one start of an emulated Python instead of some thirty.
		l.write("site.yml", `
- hosts: all
  gather_facts: false
  tasks:
    - raw: echo {{ groups.all | sort | join(',') }} >/var/tmp/peers
    - {ping: , run_once: true}
`)
	}
	up := l.start("up", "--parallel", "--json")
	up.awaitOutput(`"phase"`)
	l.says(5, words("destroy -f"), "`mctl up`", fmt.Sprintf("pid %d", up.Process.Pid), "--wait")
	queued := l.start("up", "--wait", "--no-provision")
	for !strings.Contains(up.output(), `"event":"step"`) && !strings.Contains(up.output(), `"summary"`) {
		for name, m := range l.status() {
			if m.IP != "" && (m.SSH.User == "" || m.SSH.Key == "") {
				t.Fatalf("status showed half of %s: %+v", name, m)
			}
		}
		time.Sleep(time.Second)
	}
	all := events(t, up.exits(0).stdout.String())
	contains(t, queued.exits(0).output(), "waiting for `mctl up`")

	kinds := func(kind string) (at []int) {
		for i, e := range all {
			if e.Event == kind || e.Name == kind {
				at = append(at, i)
			}
		}
		return at
	}
	done, steps := kinds("done"), kinds("step")
	if len(done) != 7 || len(steps) != 1 || steps[0] < done[6] {
		t.Errorf("want one step, after seven ready machines; got ready at %v and steps at %v", done, steps)
	}
	if kinds("starting")[1] > done[0] {
		t.Error("the machines booted one after another")
	}
	equal(t, "starts of ansible-playbook", l.read("plays"), "started\n")
	inventories, _ := filepath.Glob(l.path(".mctl/runs/*/inventory.yaml"))
	equal(t, "modes of the state and its one inventory", sh(t, append([]string{"stat", "-c", "%a", l.path(".mctl"), l.path(".mctl/machines/machine1/id_ed25519")}, inventories...)...), "700\n600\n444")

	// The images have a machine id and host keys baked in.
	var own []string
	for name, m := range l.status() {
		equal(t, name+" is running and provisioned", m.State == "running" && m.Provisioned, true)
		if name != "machine3" && name != "machine7" {
			continue
		}
		facts := strings.Split(l.ssh(name, "hostname; cat /var/tmp/peers; ls /var/tmp/special 2>&-; sudo cat /etc/machine-id /etc/ssh/*key.pub"), "\n")
		want := []string{name, "machine1,machine2,machine3,machine4,machine5,machine6,machine7"}
		if name == "machine7" {
			want = append(want, "/var/tmp/special")
		}
		equal(t, "what "+name+" knows", strings.Join(facts[:len(facts)-4], "|"), strings.Join(want, "|"))
		own = append(append(own, facts[len(facts)-4:]...), m.IP, readFile(t, m.SSH.Key))
	}
	slices.Sort(own)
	equal(t, "distinct machine ids, host keys, addresses and client keys", len(slices.Compact(own)), 12)

	before, domains := l.stateFiles(), l.virsh(t, "list")
	l.run("up", "--parallel", "4")
	equal(t, "the state after a second up", l.stateFiles(), before)
	equal(t, "the domains after a second up", l.virsh(t, "list"), domains)
	equal(t, "starts of ansible-playbook", l.read("plays"), "started\n")
	if soaking() {
		l.says(0, words("provision"), "machine7", "7 machines ready and provisioned")
	}
}

func TestALabInAnAwkwardFolderIsProvisionedAndReached(t *testing.T) {
	eachBackend(t, []backend{rootless}, anyOf(system, remote), func(t *testing.T, b backend) {
		long := strings.Repeat("m", 63)
		l := newLabIn(t, b, strings.Repeat("deep/", 40)+"Réseaux (lab) & 100% it's", lean+`
machines:
  no:
    vars: {tricky: "a #b 'c' \"d\"\ne", word: "false", version: 1.10, list: [1, two]}
  `+long+`:
    groups: [far]
    ready: "test -e /tmp/late || { touch /tmp/late; exit 1; }"
provision:
  - ansible: {playbook: plays/site.yml}
`)
		l.write("group_vars/all.yml", "beside: seen\n")
		l.write("ansible.cfg", "[defaults]\nstdout_callback = oneline\nhost_key_checking = False\n")
		l.write("plays/site.yml", `
- hosts: all
  gather_facts: false
  tasks:
    - raw: test ! -e /tmp/fail
- hosts: "no"
  gather_facts: false
  tasks:
    - raw: hostname
      delegate_to: "{{ groups.far[0] }}"
      register: other
    - assert:
        that:
          - other.stdout | trim == groups.far[0]
          - tricky.split('\n') | length == 2 and word is string and version == "1.10" and list[0] is number
          - beside == "seen" and release | default("") == "7"
`)
		// An agent with more keys than sshd allows tries.
		agent := filepath.Join(home(l.user), fmt.Sprintf("agent%d", freePort()))
		l.startProgram(l.program("ssh-agent", "-D", "-a", agent))
		l.env = append(l.env, "SSH_AUTH_SOCK="+agent)
		l.startProgram(l.program("sh", "-ec", `until [ -S "$SSH_AUTH_SOCK" ]; do sleep 0.1; done; for i in $(seq 10); do ssh-keygen -q -t ed25519 -N '' -f key$i; ssh-add -q key$i; done`)).exits(0)

		l.run("up", "--no-provision")
		equal(t, "provisioned after --no-provision", l.status()["no"].Provisioned, false)
		l.part("a failed playbook is tried again", func(t *testing.T, l *lab) {
			l.says(4, words("up"), "step ansible failed", "provision.log")
			equal(t, "the state after a failed playbook", l.status()["no"].State, "running")
			l.edit("site.yml}", `site.yml, extra_vars: {release: "7"}}`)
			l.says(0, words("up"), "no | SUCCESS")
			equal(t, "provisioned after the retry", l.status()["no"].Provisioned, true)
			// The other machine is left out of the run, and stays in its inventory.
			l.ssh(long, "touch /tmp/fail")
			l.says(0, words("provision no --diff -- -v"), "no | SUCCESS")
		})
		l.part("ssh", func(t *testing.T, l *lab) {
			testSSH(t, l, "no")
		})
		l.part("plain ssh and Ansible", func(t *testing.T, l *lab) {
			l.write("ssh.conf", l.run("ssh-config"))
			equal(t, "plain ssh", l.startProgram(l.program("ssh", "-F", "ssh.conf", long, "hostname")).exits(0).stdout.String(), long+"\n")
			l.write("inventory.yaml", l.run("inventory"))
			l.startProgram(l.program("chmod", "-x", "inventory.yaml")).exits(0)
			contains(t, l.startProgram(l.program("ansible", "-i", "inventory.yaml", "far", "-m", "raw", "-a", "hostname")).exits(0).output(), long+" | CHANGED")
		})
		l.part("the shared key", func(t *testing.T, l *lab) {
			// The box's shared key opens neither its user nor root.
			l.write("shared_key", sh(t, "tar", "-xOf", image("lean.box"), "--wildcards", "*vagrant_private_key")+"\n")
			sh(t, "chmod", "600", l.path("shared_key"))
			l.write("shared.conf", strings.ReplaceAll(l.read("ssh.conf"), "IdentityFile", "IdentityFile shared_key\n#"))
			for _, user := range []string{"vagrant", "root"} {
				contains(t, l.startProgram(l.program("ssh", "-F", "shared.conf", user+"@no", "true")).exits(255).output(), "Permission denied")
			}
		})
		l.part("Ctrl-C", func(t *testing.T, l *lab) {
			// Ctrl-C ends Ansible, and the next up takes the step up again.
			l.write("plays/site.yml", "- {hosts: all, gather_facts: false, tasks: [{name: long, raw: touch /tmp/begun; sleep 600}]}\n")
			run := l.start("provision", "no")
			l.ssh("no", "until [ -e /tmp/begun ]; do sleep 1; done")
			_ = run.Process.Signal(os.Interrupt)
			run.exits(130)
			equal(t, "provisioned after Ctrl-C", l.status()["no"].Provisioned, false)
			checkEnded(t, filepath.Dir(l.dir))
		})
		l.part("destroy without a terminal", func(t *testing.T, l *lab) {
			l.says(2, words("destroy"), "no terminal", "-f")
			equal(t, "the state after a refused destroy", l.status()["no"].State, "running")
		})
	})
}

func testSSH(t *testing.T, l *lab, machine string) {
	l.says(2, words("ssh"), "name one machine")
	l.says(42, []string{"ssh", machine, "-c", "echo to stderr >&2; exit 42"}, "to stderr")
	equal(t, "ssh -- ARGS", l.run("ssh", machine, "--", "-T", "echo", "a", "b"), "a b")
	filter := l.program("mctl", "ssh", machine, "-c", "tr a-z A-Z")
	filter.Stdin = strings.NewReader("quiet\n")
	equal(t, "ssh with stdin", l.startProgram(filter).exits(0).stdout.String(), "QUIET\n")

	shell := l.onTerminal("ssh", machine)
	shell.types("stty size\n")
	shell.awaitOutput("30 100")
	if err := pty.Setsize(shell.terminal, &pty.Winsize{Rows: 41, Cols: 123}); err != nil {
		t.Fatal(err)
	}
	shell.types("until [ \"$(stty size)\" = '41 123' ]; do sleep 1; done; exit 7\n")
	shell.exits(7)
}

// A session is mctl on a terminal.
type session struct {
	*process
	terminal *os.File
}

func (l *lab) onTerminal(args ...string) session {
	l.t.Helper()
	p := &process{t: l.t, Cmd: l.program("mctl", args...)}
	p.Env = append(p.Env, "TERM=xterm")
	p.SysProcAttr.Setsid, p.SysProcAttr.Setctty = true, true
	terminal, err := pty.StartWithAttrs(p.Cmd, &pty.Winsize{Rows: 30, Cols: 100}, p.SysProcAttr)
	if err != nil {
		l.t.Fatal(err)
	}
	go func() { _, _ = terminal.WriteTo(&p.stdout) }()
	l.t.Cleanup(func() {
		_ = p.Process.Kill()
		terminal.Close()
	})
	return session{p, terminal}
}

func (s session) types(text string) {
	s.t.Helper()
	if _, err := s.terminal.WriteString(text); err != nil && !errors.Is(err, syscall.EIO) {
		s.t.Fatal(err)
	}
}
