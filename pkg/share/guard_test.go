package share

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"testing"

	"mctl/pkg/ssh"
	"mctl/pkg/testenv"
)

func TestAChangeToWhatTheHostWouldRunIsKeptAndNamedUntilItIsAccepted(t *testing.T) {
	testenv.Slow(t)
	s := plainSharing(t)
	ours := []string{"machinefile.yaml=1", "hooks/up*=1", ".git/config=1", ".git/index=1", "Vagrantfile=1", ".mctl/lab.json=1"}
	plant(t, s.host, ours...)
	s.guardedPaths = Named{Commands: []string{"hooks/up && later/run.sh"}}.paths(s.host)
	s.sync()
	theirs := []string{"machinefile.yaml=a", "machinefile.local.yaml=a", ".git/hooks/pre-commit*=a", "sub/.GIT=a", "later->sub", "Makefile=a"}
	plant(t, s.a, append(theirs, ".mctl/lab.json=a")...)
	shell(t, s.a, "rm -r hooks Vagrantfile; echo -n a >.git/index")
	s.sync()
	s.told(`a: held back`, `".git", "Makefile", "later", "machinefile.local.yaml", "machinefile.yaml", and 1 more`, "--accept", "putting back", `"Vagrantfile", "hooks/up"`, `".mctl/lab.json"`, s.keptDir())
	s.hasKept("-from-a", append(theirs, ".mctl/lab.json=a")...)
	plant(t, s.host, "note=1")
	s.sync()
	s.told()
	holds(t, s.host, append(ours, "sub/", "note=1")...)
	holds(t, s.b, append(ours[:5:5], "sub/", "note=1")...)
	shell(t, s.a, `test "$(cat machinefile.yaml Vagrantfile hooks/up)" = a11`)

	// The host's newer version replaces the guest's, which is kept once more.
	check(t, os.RemoveAll(s.keptDir()))
	plant(t, s.host, "machinefile.yaml=2")
	s.sync()
	shell(t, s.a, `test "$(cat machinefile.yaml)" = 2`)
	s.hasKept("-from-a", "machinefile.yaml=a")

	s.syncAs(Accept)
	accepted := append([]string{"machinefile.yaml=2", "hooks/up*=1", ".git/config=1", ".git/index=a", "Vagrantfile=1", "note=1"}, theirs[1:]...)
	holds(t, s.b, accepted...)
	holds(t, s.host, append(accepted, ".mctl/lab.json=1")...)
}

func TestAHeldChangeIsKeptAgainBeforeItsGuestGoes(t *testing.T) {
	s := plainSharing(t)
	s.sync()
	plant(t, s.a, "Makefile=a", "python->/usr/bin/python3")
	s.sync()
	s.sync()
	check(t, os.RemoveAll(s.keptDir())) // as after a week
	*s.messages = nil
	s.syncAs(Final)
	s.told(`"Makefile"`, `"python"`)
	s.hasKept("-from-a", "Makefile=a", "python->/usr/bin/python3")
	holds(t, s.host)
}

func TestAGuestCannotWriteThroughALinkOrLeaveOneThatLeadsOut(t *testing.T) {
	s, outside := plainSharing(t), t.TempDir()
	plant(t, s.host, "out->"+outside, "file->"+outside+"/file")
	s.sync()
	shell(t, s.a, "rm out file")
	plant(t, s.a, "out/x=1", "file=1", "d/top->..", "absolute->/etc", "up->..", "chain->d/top/..", "keys->d/top/.mctl/machines")
	s.sync()
	holds(t, outside)
	holds(t, s.host, "out/x=1", "file=1", "d/top->..")
	s.told(`"absolute", "chain", "keys", "up"`)
}

func TestWhatAGuestSendsUnaskedIsNotWritten(t *testing.T) {
	s := plainSharing(t)
	s.members = s.members[:1]
	s.members[0].From = plant(t, s.host, "lab/") + "/lab"
	answer := func(names ...string) {
		s.members[0].shell = func(_ context.Context, c ssh.Command) error {
			_, _ = io.WriteString(c.Stdout, "mctl: output begins\n")
			if c.Stdin == nil {
				listing := "none//\n1 0//\n9//\n9 9//\n/share//\n/home//\n//\nd|755|1|1|1|0|1|1|.//\n"
				for _, name := range names {
					listing += "f|644|1|1|2|1|1|1|./" + name + "//\n"
				}
				_, _ = io.WriteString(c.Stdout, listing+"end//\n")
				return nil
			}
			archive := tar.NewWriter(c.Stdout)
			for _, name := range []string{"../escaped", ".mctl/x", "unasked", "f"} {
				_ = archive.WriteHeader(&tar.Header{Name: name, Size: 1, Mode: 0o6755})
				_, _ = archive.Write([]byte("1"))
			}
			return archive.Close()
		}
	}
	answer("../escaped")
	failsWith(t, s.try(), "cannot read the list")
	answer("f")
	s.sync()
	holds(t, s.host, "lab/f*=1")
	if info, err := os.Stat(s.host + "/lab/f"); err != nil || info.Mode() != 0o755 {
		t.Errorf("the file is %v: %v", info, err)
	}
}

func TestTheGuardedFilesAreThoseOfTheList(t *testing.T) {
	t.Parallel()
	dir := plant(t, t.TempDir(), "bin/up*=. ./lib", "link->real/script", "real/script*=", "token=", "githooks/", "more.config=[a]\nb=1", "check*=")
	shell(t, dir, "git init -q; git config core.hooksPath githooks; git config include.path ../more.config")
	named := Named{Paths: []string{dir, dir + "/inventory"}, Playbooks: []string{dir + "/plays/db.yml"}, Commands: []string{
		`bin/up >up.log 2>&1`, `X=1 bash -e "my script.sh" token | tee out/log`, `if true; then "$MCTL_LAB_DIR"/check; fi`, `(./link)`, `python3 tools/gen.py data.json`,
	}}
	g := newGuard(dir, dir, append(named.paths(dir), gitFiles(t.Context(), dir, []string{"PATH=" + os.Getenv("PATH")})...))
	for want, names := range map[bool][]string{
		true: {
			"bin/up", "my script.sh", "check", "link", "real/script", "real", "tools/gen.py", "sub/Makefile", "inventory/hosts", "sub/ansible.cfg",
			"plays/db.yml", "plays/roles/x/tasks/main.yml", "plays/filter_plugins/x.py", "githooks/new", "more.config", "sub/.git/config", ".husky/pre-push",
		},
		false: {"up.log", "token", "out/log", "data.json", "tools/models.py", "bin/other", "lib", "templates/index.html", "plays/notes.txt"},
	} {
		for _, name := range names {
			if g.covers(name, kindFile) != want {
				t.Errorf("%s: want guarded: %t", name, want)
			}
		}
	}
}
