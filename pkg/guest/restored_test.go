package guest

import (
	"io"
	"os"
	"strings"
	"testing"

	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
)

func TestARestoredGuestGetsItsKeyWhereverTheOldOneIsAndSaysIfItIsNowhere(t *testing.T) {
	r, g, old := newScratchRoot(t), newGuest(), must(ssh.NewKeyPair())
	g.Record.MayHaveSavedKey, g.Keys.Saved = true, &old
	r.write("/etc/passwd", "me:x:1:1::"+r.dir+"/me:/bin/sh\nnobody:x:2:2::/nonexistent:/bin/false\n")
	equal(t, parseFacts(r.run(r.command(g.rekey()))).keyInDoubt, true)

	content := func(key ssh.KeyPair) string {
		return "ssh-rsa AAAAother admin\nno-pty " + key.Public() + " a comment\n"
	}
	files := []string{"/me/.ssh/authorized_keys", "/etc/ssh/authorized_keys/me"}
	for _, file := range files {
		r.write(file, content(old))
	}
	equal(t, r.run(r.command(g.rekey())), "")
	for _, file := range files {
		equal(t, r.read(file), content(g.Keys.Client))
	}
}

func TestEvidenceHasTheLogsAndWhatThePatternsMatch(t *testing.T) {
	r := newScratchRoot(t)
	for _, name := range []string{"/app logs/a.log", "/app logs/b.txt", "/data/deep/$(c)"} {
		r.write(name, "in "+name)
	}
	must(0, os.Symlink("b.txt", r.dir+"/app logs/link.log"))
	got := map[string]string{}
	patterns := []string{r.dir + "/app logs/*.log", r.dir + "/data", r.dir + "/none/*", r.dir + "/$(touch " + r.dir + "/ran)"}
	must(0, readEvidence(t.Context(), sshtest.New(t).Client(), ssh.JobShell, patterns, func(name string, content io.Reader) error {
		if name, ours := strings.CutPrefix(name, "files"+r.dir); ours {
			got[name] = string(must(io.ReadAll(content)))
		} else if name == "kernel.log" {
			got[name] = ""
		}
		return nil
	}))
	equal(t, got, map[string]string{"/app logs/a.log": "in /app logs/a.log", "/app logs/link.log": "in /app logs/b.txt", "/data/deep/$(c)": "in /data/deep/$(c)", "kernel.log": ""})
	if _, err := os.Stat(r.dir + "/ran"); err == nil {
		t.Error("a pattern was run as a command")
	}
}
