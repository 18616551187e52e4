package ansible

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"mctl/pkg/image"
	"mctl/pkg/model"
)

func TestOnlyThePairsOfAnsibleAndPythonThatFailAreMisfits(t *testing.T) {
	bindings := model.Vars{"packages": []any{"python3-libdnf5"}}
	for _, c := range []struct {
		ansible   Version
		image     string
		cloudInit model.Vars
		want      string
	}{
		{Version{14, 18}, "debian/12", nil, ""},
		{Version{14, 18}, "debian/13", nil, "`get_url`"},
		{Version{16, 3}, "rocky/8", nil, ""},
		{Version{16, 3}, "ubuntu/26.04", nil, ""},
		{Version{17, 0}, "rocky/8", nil, "needs 3.7"},
		{Version{19, 3}, "rocky/9", nil, ""},
		{Version{20, 3}, "alma/8", nil, "needs 3.9"},
		{Version{14, 18}, "fedora/44", nil, "2.16.6 or later"},
		{Version{16, 5}, "fedora/44", bindings, "2.16.6 or later"},
		{Version{16, 6}, "fedora/44", nil, "packages: [python3-libdnf5]"},
		{Version{18, 0}, "fedora/45", bindings, ""},
		{Version{19, 3}, "fedora/44", nil, ""},
		{Version{19, 3}, "fedora/45", nil, "every module"},
		{Version{21, 3}, "fedora/45", nil, "every module"},
		{Version{22, 0}, "fedora/45", nil, ""},
	} {
		release, _ := image.FindRelease(c.image)
		if got := c.ansible.Misfit(release, c.cloudInit); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestTheVersionIsTheOneThatAnsibleGives(t *testing.T) {
	needAnsible(t)
	r := Run{Dir: t.TempDir(), Environ: append(os.Environ(), "LC_ALL=C.UTF-8")}
	var err error
	if r.Command, err = Find(); err != nil {
		t.Fatal(err)
	}
	version, err := r.Version(t.Context())
	command := exec.Command(r.Command, "--version")
	command.Env = r.Environ
	if said, _ := command.Output(); err != nil || !strings.Contains(string(said), fmt.Sprintf("[core 2.%d.%d", version.Minor, version.Patch)) {
		t.Errorf("got %v, %v, and Ansible says %s", version, err, said)
	}
}
