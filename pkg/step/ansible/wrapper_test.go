package ansible

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mctl/pkg/model"
)

// resolved returns the settings with which OpenSSH would connect, if the machine's wrapper were given args.
func (l *testLab) resolved(t rapid.TB, machine string, environ []string, args ...string) map[string]string {
	cmd := exec.Command(filepath.Join(l.state().AnsibleDir(machine), "ssh"), append([]string{"-G"}, args...)...)
	cmd.Env = append(cmd.Environ(), environ...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[name] = strings.TrimSpace(settings[name] + " " + value)
	}
	return settings
}

// ansiblesOwn returns what Ansible's SSH plugin makes of its variables.
func ansiblesOwn(port, user string) []string {
	return []string{"-o", "Port=" + port, "-o", `IdentityFile="/key"`, "-o", `User="` + user + `"`}
}

func TestNoArgumentChangesTheWayToAMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	l.endpoint.Proxy = "mctl pipe"
	must(l.inventory())
	config := l.write("ssh_config", "HostName 127.0.0.9\nRemoteCommand tmux\n")
	detours := rapid.SliceOfN(rapid.SampledFrom([][]string{
		{"-F", config}, {"-F" + config}, {"-J", "127.0.0.9"}, {"-p", "9"}, {"-l", "other"}, {"-i", config}, {"-6"}, {"-N"}, {"-c", "aes128-cbc"},
		{"-o", "HostName=127.0.0.9"}, {"-ohostname 127.0.0.9"}, {"-o", "PORT = 9"}, {"-o", "User=other"}, {"-o", "ProxyJump=127.0.0.9"},
		{"-o", "ProxyCommand=false"}, {"-o", "StrictHostKeyChecking=no"}, {"-o", "UserKnownHostsFile=/dev/null"}, {"-o", "HostKeyAlias=other"},
		{"-o", "IdentitiesOnly=no"}, {"-o", "IdentityFile=" + config}, {"-o", "PubkeyAuthentication=no"}, {"-o", "RemoteCommand=tmux"},
		{"-o", "HostKeyAlgorithms=rsa-sha2-512"}, {"-o", "PreferredAuthentications=password"}, {"-o", "KnownHostsCommand=/bin/true"},
	}), 0, 6)
	own := ansiblesOwn("1", l.endpoint.User)
	want := l.resolved(t, "web", nil, append(own, "127.0.0.1")...)
	if want["hostname"] != "127.0.0.1" || want["proxycommand"] != "mctl pipe %h:%p" || want["stricthostkeychecking"] != "true" {
		t.Fatal(want)
	}
	rapid.Check(t, func(t *rapid.T) {
		before, after := slices.Concat(detours.Draw(t, "ssh_args")...), slices.Concat(detours.Draw(t, "ssh_extra_args")...)
		args, environ := slices.Concat(before, ansiblesOwn("9", "other"), after, []string{"127.0.0.9"}), []string(nil)
		if rapid.Bool().Draw(t, "in a run of mctl's") {
			args, environ = slices.Concat(before, own, after, []string{"127.0.0.1"}), []string{"MCTL_ANSIBLE_VARS_CHECKED=1"}
		}
		for name, got := range l.resolved(t, "web", environ, args...) {
			if got != want[name] {
				t.Errorf("%s is %q, want %q", name, got, want[name])
			}
		}
	})
}

func TestOtherArgumentsApplyAndAMachinesOwnWin(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	l.lab.Machines[0].Vars = model.Vars{"ansible_ssh_port": int64(7), "ansible_host_key_checking": false, "ansible_ssh_extra_args": "-J mine.test"}
	must(l.inventory())
	own := connection{own: l.lab.Machines[0].Vars}.ownVars()["ansible_ssh_extra_args"].(string)
	got := l.resolved(t, "web", nil, slices.Concat(
		strings.Fields("-CA -o sendenv=FROM_X -o ControlPersist=90 -o ServerAliveInterval=3 -J 127.0.0.9"),
		ansiblesOwn("7", "other"), strings.Fields(own), []string{"127.0.0.9"})...)
	for name, want := range map[string]string{
		"compression": "yes", "forwardagent": "yes", "sendenv": "FROM_X", "controlpersist": "90", "serveraliveinterval": "3",
		"port": "7", "stricthostkeychecking": "false", "proxyjump": "mine.test", "hostname": "127.0.0.1", "user": l.endpoint.User,
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
}

func TestWrapperStaysAProgramWhenModesAreRepairedOrLost(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	must(l.inventory())
	l.state().RepairModes()
	l.resolved(t, "web", nil, "127.0.0.1")

	check(os.Chmod(filepath.Join(l.state().AnsibleDir("web"), "ssh"), 0o600))
	must(l.inventory())
	l.resolved(t, "web", nil, "127.0.0.1")
}

func TestControlSocketServesOneLifeOfOneMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "a", "b")
	var seen []string
	socket := func(machine string) string {
		must(l.inventory())
		return l.resolved(t, machine, nil, "-o", `ControlPath="/sockets/%h"`, "127.0.0.1")["controlpath"]
	}
	requireNew := func(machine, when string) {
		t.Helper()
		path := socket(machine)
		if slices.Contains(seen, path) || filepath.Dir(path) != "/sockets" || socket(machine) != path {
			t.Errorf("%s, %s has the socket %s; there were %q", when, machine, path, seen)
		}
		seen = append(seen, path)
	}
	requireNew("a", "at first")
	requireNew("b", "at the same address")
	check(Forget(l.state(), "a"))
	requireNew("a", "after a restore")
	check(l.state().RemoveMachine("a"))
	requireNew("a", "after it was made again")
}
