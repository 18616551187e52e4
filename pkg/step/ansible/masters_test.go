package ansible

import (
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAMasterAnswersOnlyWhileItsConnectionLives(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web", "idle")
	l.serve()
	// The parent of a session's shell is the sshd that serves the master.
	r := l.run(`[{hosts: web, tasks: [raw: "echo $PPID >~/new; mv ~/new ~/sshd; while test ! -e ~/done; do sleep 0.1; done"]}]`)
	played := make(chan error)
	go func() { played <- r.Play(t.Context()) }()
	var text []byte
	eventually(func() bool { text, _ = os.ReadFile(l.home + "/sshd"); return len(text) > 0 })
	sshd := must(strconv.Atoi(strings.TrimSpace(string(text))))

	if !mastersAnswer(t.Context(), r.TempDir, l.state().AnsibleDir("web")) || mastersAnswer(t.Context(), r.TempDir, l.state().AnsibleDir("idle")) {
		t.Error("only web has a master, and that is sound")
	}
	check(syscall.Kill(sshd, syscall.SIGSTOP))
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if mastersAnswer(brief, r.TempDir, l.state().AnsibleDir("web")) {
		t.Error("a silent connection has answered")
	}
	check(syscall.Kill(sshd, syscall.SIGCONT))
	writeFile(l.home+"/done", "")
	check(<-played)
}
