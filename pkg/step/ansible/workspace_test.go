package ansible

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"mctl/pkg/model"
)

func TestPlaySweepsTheFoldersOfKilledRunsAndNoOthers(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab")
	labVars := l.write("group_vars/all.yml", "")
	r := l.script("echo Waiting; exec sleep 600")
	r.ExtraVars = model.Vars{"secret": "hunter2"}
	stranger := filepath.Join(r.TempDir, "a1", "extra-vars.yaml")
	writeFile(stranger, "")
	secrets := func() []string { return must(filepath.Glob(filepath.Join(r.TempDir, "*", "extra-vars.yaml"))) }

	cmd, _ := l.onTerminal(r)
	l.output.await(t, "Waiting")
	r.Command = l.executable("quick", "")
	l.play(r)
	if got := secrets(); len(got) != 2 {
		t.Errorf("with a run alive, there are %q", got)
	}

	check(cmd.Process.Kill())
	_ = cmd.Wait()
	l.play(r)
	if got := secrets(); !slices.Equal(got, []string{stranger}) || len(must(os.ReadDir(r.TempDir))) != 1 {
		t.Errorf("after it was killed, there are %q", got)
	}
	must(os.Stat(labVars))
}
