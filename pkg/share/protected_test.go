package share

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"testing"

	"mctl/pkg/ssh"
)

func TestAGuestCannotChangeWhatTheHostWouldRun(t *testing.T) {
	s := plainSharing(t)
	ours := []string{"machinefile.yaml=1", "hooks/up*=1", ".git/config=1", ".git/index=1", "Vagrantfile=1", ".mctl/lab.json=1"}
	plant(t, s.host, ours...)
	s.Protected.AddCommand("hooks/up && later/run.sh")
	s.sync()
	plant(t, s.a, "machinefile.yaml=a", "machinefile.local.yaml=a", ".git/hooks/pre-commit*=a", "sub/.GIT=a", ".mctl/lab.json=a", "sub/.MCTL/x=a", "later->sub")
	shell(t, s.a, "rm -r hooks Vagrantfile; echo a >.git/index")
	s.sync()
	s.warned(`a: not taken back`, `".git", "later", "machinefile.local.yaml", "machinefile.yaml", "sub/.GIT"`)
	s.sync()
	s.warned()
	holds(t, s.host, append(ours, "sub/")...)
	holds(t, s.b, append(ours[:5:5], "sub/")...)

	// The guest keeps its version until the host has a newer one.
	shell(t, s.a, `test "$(cat machinefile.yaml Vagrantfile hooks/up)" = a11`)
	plant(t, s.host, "machinefile.yaml=2")
	s.sync()
	shell(t, s.a, `test "$(cat machinefile.yaml)" = 2`)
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
	s.warned(`"absolute", "chain", "keys", "up"`)
}

func TestWhatAGuestSendsUnaskedIsNotWritten(t *testing.T) {
	s := plainSharing(t)
	s.Members = s.Members[:1]
	s.Members[0].Folder.From = plant(t, s.host, "lab/") + "/lab"
	answer := func(names ...string) {
		s.Members[0].Run = func(_ context.Context, c ssh.Command) error {
			_, _ = io.WriteString(c.Stdout, "mctl: output begins\n")
			if c.Stdin == nil {
				listing := "9 1 0//\n/share//\n//\n41ed|1|0|1|1|x|1|.//\n"
				for _, name := range names {
					listing += "81a4|1|1|1|1|x|2|./" + name + "//\n"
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
	answer("f", ".mctl/x")
	s.sync()
	holds(t, s.host, "lab/f*=1")
	if info, err := os.Stat(s.host + "/lab/f"); err != nil || info.Mode() != 0o755 {
		t.Errorf("the file is %v: %v", info, err)
	}
}

func TestTheScriptsOfACommandAreProtectedAndItsDataIsNot(t *testing.T) {
	t.Parallel()
	dir := plant(t, t.TempDir(), "bin/up=#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\n# sh comment\ncat token\nhelpers/more --config admin.conf\n",
		"link->real/script", "site.yml=- import_playbook: plays/db.yml\n- tasks: [{import_tasks: common.yml}, {command: cat /vagrant/out.yml}]",
		"plays/db.yml=", "common.yml=- template: {src: conf.j2}", "conf.j2=", "out.yml=")
	p := NewProtected(dir)
	for _, line := range []string{
		`bin/up > up.log 2>&1`, `X=1 timeout 10 bash -e "my script" input.txt | tee out/log`, `if true; then "$MCTL_LAB_DIR"/check; fi`, `./link`,
		`python3 tools/gen.py data.json`, `(cd sub && make && ./go)`, `sh -c './inner arg'`, `kubectl --kubeconfig configs/config get nodes`,
		`ansible-playbook -i hosts site.yml`,
	} {
		p.AddCommand(line)
	}
	for want, names := range map[bool][]string{
		true: {
			"bin/up", "bin/lib.sh", "helpers/more", "my script", "check", "link", "real/script", "real", "tools/gen.py", "tools/os.py", "sub/Makefile", "sub/go",
			"inner", "site.yml", "plays/db.yml", "plays/roles/x/tasks/main.yml", "common.yml", "conf.j2", "filter_plugins/x.py", "sub/ansible.cfg",
		},
		false: {"up.log", "token", "comment", "admin.conf", "input.txt", "out/log", "data.json", "tools/out.txt", "bin/other", "arg", "configs/config", "out.yml"},
	} {
		for _, name := range names {
			if p.covers(dir+"/"+name, kindFile) != want {
				t.Errorf("%s: want protected: %t", name, want)
			}
		}
	}
}

func TestGitsHooksAreProtectedWhereverTheyLie(t *testing.T) {
	t.Parallel()
	dir := plant(t, t.TempDir(), "githooks/pre-commit->../scripts/lint", "githooks/pre-push*=./scripts/test", "scripts/lint=", "bare/HEAD=", "more.config=[a]\nb=1")
	shell(t, dir, "git init -q; git config core.hooksPath githooks; git config include.path ../more.config")
	p := NewProtected(dir)
	p.AddGitHooks(t.Context(), dir, []string{"PATH=" + os.Getenv("PATH")})
	for name, want := range map[string]bool{
		"githooks/new": true, "scripts/lint": true, "scripts/test": true, "more.config": true, "scripts/other": false,
		"bare/hooks/update": true, "bare/config": true, "new/HEAD": true, "new/config": false,
	} {
		if p.covers(dir+"/"+name, kindFile) != want {
			t.Errorf("%s: want protected: %t", name, want)
		}
	}
}
