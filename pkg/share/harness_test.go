package share

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// tools makes a folder with the programs that a guest needs. pattern is where this host has each.
func tools(t *testing.T, pattern string) string {
	bin := t.TempDir()
	for tool := range strings.FieldsSeq("sh cat chown date find grep id mkdir mv rm rmdir stat tail tar xargs") {
		check(t, os.Symlink(strings.Replace(pattern, "%s", tool, 1), filepath.Join(bin, tool)))
	}
	check(t, os.Symlink("/bin/true", bin+"/sync")) // which would wait for all of this host's disks
	check(t, os.Symlink(sudo, bin+"/sudo"))
	return bin
}

const gnu, busyBox = "/usr/bin/%s", "/bin/busybox"

// sudo is a stand-in that gives no rights.
var sudo, _ = filepath.Abs("testdata/sudo")

// localShell stands for a guest's sshd.
func localShell(bin string) func(context.Context, ssh.Command) error {
	return func(ctx context.Context, c ssh.Command) error {
		command := exec.CommandContext(ctx, "/bin/sh", "-c", c.Line)
		command.Env, command.Stdin, command.Stdout, command.Stderr = []string{"PATH=" + bin}, c.Stdin, c.Stdout, c.Stderr
		err := command.Run()
		if exit, exited := errors.AsType[*exec.ExitError](err); exited {
			return &ssh.ExitError{Status: exit.ExitCode()}
		}
		return err
	}
}

func me() string {
	current, _ := user.Current()
	return current.Username
}

// A sharing is a folder of the host, and its copies a and b in two guests.
type sharing struct {
	exchange
	t               *testing.T
	host, a, b, bin string
	guardedPaths    []string
	messages        *[]string
}

// eachSharing runs a test on guests with GNU's tools, and on guests with BusyBox.
func eachSharing(t *testing.T, test func(*testing.T, *sharing)) {
	t.Parallel()
	for name, pattern := range map[string]string{"GNU": gnu, "BusyBox": busyBox} {
		t.Run(name, func(t *testing.T) {
			if pattern == busyBox && testing.Short() {
				t.Skip("it needs BusyBox")
			}
			t.Parallel()
			test(t, newSharing(t, pattern, plant(t, t.TempDir()+"/"+awkward, "./")))
		})
	}
}

func plainSharing(t *testing.T) *sharing {
	t.Parallel()
	return newSharing(t, gnu, t.TempDir())
}

func newSharing(t *testing.T, pattern, host string) *sharing {
	guests, turn := t.TempDir(), new(sync.Mutex)
	s := &sharing{t: t, host: host, a: guests + "/a/" + awkward, b: guests + "/b/" + awkward, bin: tools(t, pattern), messages: new([]string)}
	s.labDir, s.runtime = t.TempDir(), state.Runtime(t.TempDir())
	s.guarded = func(context.Context, string) []string { return s.guardedPaths }
	s.authors, _ = loadAuthors(s.labDir+"/authors.json", "")
	s.emit = func(e event.Event) {
		turn.Lock()
		defer turn.Unlock()
		if e.Kind != event.Detail {
			*s.messages = append(*s.messages, e.Message)
		}
	}
	for i, to := range []string{s.a, s.b} {
		name := "ab"[i : i+1]
		s.members = append(s.members, member{
			folder: folder{From: host, To: to}, machine: name, user: me(), uuid: name, created: time.Now(),
			dir: t.TempDir(), shell: localShell(s.bin), ledgers: guests + "/" + name + "/ledgers",
		})
	}
	return s
}

// program replaces one of the guests' programs with a script.
func (s *sharing) program(name, script string) {
	check(s.t, os.Remove(s.bin+"/"+name))
	// A shell writes it, because a file that this process has open for writing cannot be run.
	check(s.t, exec.Command("sh", "-c", `printf '#!/bin/sh\n%s\n' "$1" >"$2" && chmod +x "$2"`, "sh", script, s.bin+"/"+name).Run())
}

func (s *sharing) try() error {
	_, err := s.run(s.t.Context())
	return err
}

func (s *sharing) sync() {
	s.t.Helper()
	check(s.t, s.try())
}

func (s *sharing) syncAs(mode Mode) {
	s.t.Helper()
	s.mode = mode
	s.sync()
	s.mode = BothWays
}

// agree syncs, and wants the entries on every side, and nothing left to do.
func (s *sharing) agree(entries ...string) {
	s.t.Helper()
	s.sync()
	for _, dir := range []string{s.host, s.a, s.b} {
		holds(s.t, dir, entries...)
	}
	if result, err := s.run(s.t.Context()); result.Taken+result.Sent != 0 || err != nil {
		s.t.Errorf("a further exchange did %+v: %v", result, err)
	}
}

// told wants the texts among the messages since it was last called, or without texts no message.
func (s *sharing) told(texts ...string) {
	s.t.Helper()
	all := strings.Join(*s.messages, "\n")
	if len(texts) == 0 && all != "" || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		s.t.Errorf("the messages are %q, want %q", all, texts)
	}
	*s.messages = nil
}

func (s *sharing) keptDir() string { return s.labDir + "/.mctl/replaced" }

// hasKept wants the entries in the latest folder of one side's kept copies.
func (s *sharing) hasKept(whose string, entries ...string) {
	s.t.Helper()
	folders, _ := filepath.Glob(s.keptDir() + "/*.[0-9][0-9][0-9]" + whose)
	if len(folders) == 0 {
		s.t.Fatalf("no copies%s are kept", whose)
	}
	holds(s.t, folders[len(folders)-1], entries...)
}

// snapshot returns a function that puts guest a back to where it is now.
func (s *sharing) snapshot() (goBack func()) {
	saved := s.t.TempDir()
	shell(s.t, s.a, "cp -a . '"+saved+"/files'; cp -a ../ledgers '"+saved+"'")
	return func() {
		shell(s.t, s.a, "find . -mindepth 1 -delete; cp -a '"+saved+"/files/.' .; cp -a '"+saved+"/ledgers' ..")
	}
}

// now returns a time that lies between the times of change of earlier and later writes.
func now() time.Time {
	defer time.Sleep(30 * time.Millisecond) // files are stamped by a clock that ticks
	return time.Now()
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}
