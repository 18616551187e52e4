package ansible

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

func TestAnsibleReadsTheSameFromTheInventoryAsJSON(t *testing.T) {
	t.Parallel()
	needAnsible(t)
	l := newLab(t, "lab", "z", "123", "no")
	l.endpoint.KeyFile = "/{{ not a template }}/key"
	l.lab.Machines[0].Vars = model.Vars{"traps": traps()}
	l.lab.Groups = []machinefile.Group{{Name: "on", Hosts: []string{"z", "123", "no"}}}
	inventory := must(l.inventory())
	read := func(name string, text []byte) string {
		path := filepath.Join(t.TempDir(), name)
		command := exec.Command("ansible-inventory", "--list", "-i", must(path, os.WriteFile(path, text, 0o600)))
		command.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true")
		return string(must(command.Output()))
	}
	if got, want := read("hosts.json", must(InventoryJSON(inventory))), read("hosts.yaml", inventory); got != want {
		t.Errorf("from JSON:\n%s\nfrom YAML:\n%s", got, want)
	}
}
