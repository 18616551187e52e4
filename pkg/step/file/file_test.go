package file

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/step/steptest"
)

func TestAFileStepCopiesToItsHosts(t *testing.T) {
	b := steptest.New(t, "a", "b")
	b.Add("motd", Kind, Action{From: b.Write("motd", "hello"), To: "new/etc/", Privileged: true})
	b.Add("blocked", Kind, Action{From: b.Write("x", ""), To: "new/etc/motd/x"}).Hosts = []string{"b"}
	b.Fails("b: mkdir: cannot create directory")
	b.Equal(b.Had(), "a=motd b=motd")
	for _, server := range b.Servers {
		b.Equal(b.Read(server.Home, "new/etc/motd"), "hello")
	}
}

func TestAFolderBecomesItsDestinationOnEveryRun(t *testing.T) {
	b := steptest.New(t, "a")
	source := filepath.Dir(b.Write("conf/version", "1"))
	b.OK(errors.Join(os.Mkdir(source+"/empty", 0o755), os.Symlink("/etc/nowhere", source+"/link")))
	b.Add("conf", Kind, Action{From: source, To: "etc/app"}).Run = machinefile.RunAlways
	b.Passes()
	b.Write("conf/version", "2")
	b.Passes()
	arrived := b.Servers["a"].Home + "/etc/app"
	b.Equal(b.Read(arrived, "version"), "2")

	// The step's inputs count on these two being sent as they are.
	target, err := os.Readlink(arrived + "/link")
	b.OK(errors.Join(err, os.Remove(arrived+"/empty")))
	b.Equal(target, "/etc/nowhere")
}
