package ansible

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestPlaySweepsTheFoldersOfKilledRunsAndNoOthers(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab")
	labVars := l.write("group_vars/all.yml", "")
	r := l.script("echo Waiting; exec sleep 600")
	stranger := filepath.Join(r.TempDir, "a1")
	check(os.Mkdir(stranger, 0o700))
	folders := func() []string { return must(filepath.Glob(filepath.Join(r.TempDir, "*"))) }

	cmd, _ := l.onTerminal(r)
	l.output.await(t, "Waiting")
	r.Command = l.executable("quick", "")
	l.play(r)
	if got := folders(); len(got) != 2 {
		t.Errorf("with a run alive, there are %q", got)
	}

	check(cmd.Process.Kill())
	_ = cmd.Wait()
	l.play(r)
	if got := folders(); !slices.Equal(got, []string{stranger}) {
		t.Errorf("after it was killed, there are %q", got)
	}
	must(os.Stat(labVars))
}
