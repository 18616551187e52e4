package ansible

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func (l *testLab) shell(script string) {
	l.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = l.lab.Dir
	if out, err := cmd.CombinedOutput(); err != nil {
		l.t.Fatalf("%v\n%s", err, out)
	}
}

func (l *testLab) role(folder, greeting string) {
	l.write(folder+"/meta/main.yml", "dependencies: []")
	l.write(folder+"/tasks/main.yml", "[debug: {msg: "+greeting+"}]")
}

func TestRequirementsAreFoundBesideTheUsersOwnContent(t *testing.T) {
	t.Parallel()
	l := newLab(t, "a:b lab", "web")
	l.role("src/packed", "from a tarball")
	l.role("src/tools/roles/hello", "from a required collection")
	l.write("src/tools/galaxy.yml", "{namespace: test, name: tools, version: 1.0.0, readme: README, authors: [test]}")
	l.shell("tar -czf packed.tar.gz -C src packed")
	l.role("mine/packed", "from a stale copy")
	l.role("mine/own", "from roles_path")
	l.role("../home/.ansible/collections/ansible_collections/test/own/roles/hello", "from the home")
	l.write("ansible.cfg", "[defaults]\nroles_path = mine\n")

	r := l.run(`[{hosts: all, roles: [packed, own, test.tools.hello, test.own.hello]}]`)
	r.Galaxy = l.write("requirements.yml", `
roles: [{name: packed, src: packed.tar.gz}]
collections: [{name: ./src/tools, type: dir}]
`)
	l.play(r)
	for _, text := range []string{"from a tarball", "from roles_path", "from a required collection", "from the home"} {
		if !l.output.has(text) {
			t.Errorf("nothing came %s:\n%s", text, l.output)
		}
	}
	for _, path := range []string{"roles/packed", "collections/ansible_collections/test/tools"} {
		if found := must(filepath.Glob(l.path(".mctl/galaxy/*/" + path))); len(found) != 1 {
			t.Errorf("%s is in %q", path, found)
		}
	}
}

func TestRequirementsAreInstalledOnceARunAndAfreshAfterAChangeOrFailure(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab")
	r := l.script("printf play,")
	l.executable("ansible-galaxy", `mkdir "$ANSIBLE_ROLES_PATH" 2>/dev/null && printf fresh- ; printf install,; test ! -e broken`)
	r.Galaxy = l.write("requirements.yml", "[]")
	expect := func(want string) {
		t.Helper()
		output := &transcript{}
		r.Output = output
		if err := r.Play(t.Context()); err != nil {
			_, _ = output.Write([]byte(strings.ReplaceAll(err.Error(), r.Dir, "")))
		}
		if output.String() != want {
			t.Fatalf("got %q, want %q", output, want)
		}
	}
	expect("fresh-install,play,")
	expect("play,")
	r.Inventory = l.path(".mctl/runs/2/inventory.yaml")
	expect("install,play,")

	l.write("requirements.yml", "roles: []")
	l.write("broken", "")
	expect("fresh-install,ansible-galaxy could not install /requirements.yml: exit status 1")
	check(os.Remove(l.path("broken")))
	expect("fresh-install,play,")

	first := r.Galaxy
	r.Galaxy = l.write("other.yml", "[]")
	expect("fresh-install,play,")
	r.Galaxy = first
	expect("play,")
}

func TestGalaxyIsLookedForBesideTheCommandFirst(t *testing.T) {
	l := newLab(t, "lab")
	command := l.path("links/ansible-playbook")
	places := []string{l.executable("links/ansible-galaxy", ""), l.executable("venv/ansible-galaxy", ""), l.executable("bin/ansible-galaxy", "")}
	check(os.Symlink(l.executable("venv/ansible-playbook", ""), command))
	t.Setenv("PATH", l.path("bin"))
	for _, want := range places {
		if got, err := FindGalaxy(command); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
		check(os.Remove(want))
	}
	if got, err := FindGalaxy(command); err == nil {
		t.Errorf("got %q", got)
	}
}
