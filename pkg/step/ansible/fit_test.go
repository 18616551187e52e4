package ansible

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestOnlyThePairsOfAnsibleAndPythonThatFailAreMisfits(t *testing.T) {
	for _, c := range []struct {
		ansible Version
		python  int
		want    string
	}{
		{14, 11, ""}, {14, 13, "`get_url`"}, {16, 6, ""}, {16, 14, ""}, {17, 6, "needs 3.7"}, {19, 9, ""}, {19, 14, ""}, {20, 8, "needs 3.9"},
	} {
		if got := c.ansible.Misfit(c.python); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestTheVersionIsTheOneThatAnsibleGives(t *testing.T) {
	r := Run{Dir: t.TempDir(), Environ: append(os.Environ(), "LC_ALL=C.UTF-8")}
	var err error
	if r.Command, err = Find(); err != nil {
		t.Fatal(err)
	}
	version, err := r.Version(t.Context())
	command := exec.Command(r.Command, "--version")
	command.Env = r.Environ
	if said, _ := command.Output(); err != nil || !strings.Contains(string(said), fmt.Sprintf("[core 2.%d.", int(version))) {
		t.Errorf("got %v, %v, and Ansible says %s", version, err, said)
	}
}
