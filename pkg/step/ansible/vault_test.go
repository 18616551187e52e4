package ansible

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestWhateverAnsibleDecryptsIsReported(t *testing.T) {
	t.Parallel()
	needAnsible(t)
	l := newLab(t, "lab", "web")
	password := l.write("password", "open sesame")
	vaults := map[string]string{
		"extra.yml": "a: extra", "hosts/more.yml": "all: {vars: {b: inventory}}", "group_vars/all.yml": "c: group",
		"plays/roles/app/vars/main.yml": "d: role", "../above.yml": "e: above", "plays/included.yml": "f: included",
		"plays/key.pem": "copied", "plays/inline": "inline",
	}
	encrypt := exec.Command("ansible-vault", "encrypt", "--vault-password-file", password)
	for name, text := range vaults {
		encrypt.Args = append(encrypt.Args, l.write(name, text))
	}
	r := l.run(`
- hosts: localhost
  vars_files: [../../above.yml]
  roles: [app]
  tasks:
    - include_vars: included.yml
    - copy: {src: key.pem, dest: copy.pem}
    - include_vars: inline.yml
    - debug: {msg: "{{ g }}"}
`)
	encrypt.Env = r.Environ
	must(encrypt.CombinedOutput())
	inline := must(exec.Command("sed", "s/^/  /", l.path("plays/inline")).Output())
	l.write("plays/inline.yml", "g: !vault |\n"+string(inline))

	var told []string
	r.VaultPasswordFile, r.ExtraVarsFile, r.Inventories = password, l.path("extra.yml"), []string{l.path("hosts")}
	r.Decrypted = func(plaintext []byte) error {
		told = append(told, string(plaintext))
		return nil
	}
	l.play(r)
	for name, text := range vaults {
		if !slices.Contains(told, text) {
			t.Errorf("%s is not among %q\n%s", name, told, l.output)
		}
	}

	r.Decrypted = func([]byte) error { return errors.New("the disk is full") }
	if err := r.Play(t.Context()); err == nil || !strings.Contains(l.output.String(), "the disk is full") {
		t.Errorf("a play went on with a secret that was not recorded: %v\n%s", err, l.output)
	}
}
