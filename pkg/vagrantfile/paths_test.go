package vagrantfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

func TestPathsAboveTheVagrantfileStayRelativeWhereAColleagueHasThem(t *testing.T) {
	t.Parallel()
	p := newProject(t, txtar.Parse([]byte(`-- site.yml --
-- hosts --
default ansible_host=127.0.0.1
-- group_vars/all.yml --
-- tests/Vagrantfile --
Vagrant.configure("2") do |config|
  config.vm.box = "example/base"
  config.vm.provision "ansible", playbook: File.expand_path("../site.yml", __dir__), inventory_path: "../hosts"
end
`)))
	repository := filepath.Join(p.dir, ".git")
	p.dir = filepath.Join(p.dir, "tests")
	if text := string(p.mustTranslate(t)); !strings.Contains(text, `vars_from: [".."]`) {
		t.Errorf("without a repository:\n%s", text)
	}
	if err := os.Mkdir(repository, 0o700); err != nil {
		t.Fatal(err)
	}
	if text := string(p.mustTranslate(t)); strings.Contains(text, "~/") || !strings.Contains(text, "playbook: ../site.yml") {
		t.Errorf("in a repository:\n%s", text)
	}
}

func TestTheURLOfA32BitBoxGetsANote(t *testing.T) {
	t.Parallel()
	for box, want := range map[string]bool{"precise32": true, "fedora32": false} {
		text := projectOf(t, `Vagrant.configure("2") { |c| c.vm.box = "`+box+`"; c.vm.box_url = "https://boxes.example/`+box+`.box" }`).mustTranslate(t)
		if strings.Contains(string(text), "32-bit") != want {
			t.Errorf("%s gives:\n%s", box, text)
		}
	}
}
