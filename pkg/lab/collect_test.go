package lab

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/testenv"
)

// uploaded returns all that a folder of evidence holds.
func (b *bench) uploaded(dir string) (all string) {
	b.Helper()
	b.ok(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			all += string(content)
		}
		return err
	}))
	return all
}

func (b *bench) lacks(text, secret string) {
	b.Helper()
	if strings.Contains(text, secret) {
		b.Errorf("%q is in %s", secret, text)
	}
}

func (b *bench) writeVault(name, text string) {
	b.ok(os.WriteFile(b.dir+"/password", []byte("open sesame"), 0o600))
	encrypt := exec.Command("ansible-vault", "encrypt", "--vault-password-file", "password", "--output", name)
	encrypt.Dir, encrypt.Stdin, encrypt.Env = b.dir, strings.NewReader(text), b.options().Environ
	encrypt.Env = append(encrypt.Env, "LC_ALL=C.UTF-8")
	if out, err := encrypt.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
}

func TestATestsEvidenceAndReportHoldNoSecret(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, `
mask: [TOKEN]
machines: {web: {vars: {db_password: "${env:PASSWORD}", pin: "${env:PIN}"}}}
verify: [{ansible: {playbook: site.yml, vault_password_file: password}}]`)
	b.env = []string{"TOKEN=token-orchid", `PASSWORD=it's "an" orchid`, "PIN=47x"}
	b.writeVault("vault.yml", "key: vault-orchid\n")
	b.ok(os.WriteFile(b.dir+"/site.yml", []byte(`
- hosts: web
  gather_facts: false
  vars_files: [vault.yml]
  tasks: [{fail: {msg: "seen {{ db_password | quote }} {{ key }} {{ key | b64encode }} {{ lookup('env', 'TOKEN') }} pin={{ pin }}"}}]`), 0o600))
	_, err := b.test(b.Context(), TestOptions{Artifacts: b.dir + "/out"})
	b.fails(err, "step verify failed")
	for _, text := range []string{b.uploaded(b.dir + "/out"), b.uploaded(b.home + "/junit.xml")} {
		b.has(text, "*** *** *** pin=***")
		b.lacks(text, "orchid")
		b.lacks(text, "47x")
	}
}

func TestCollectMasksASecretThatTheEnvironmentNoLongerHas(t *testing.T) {
	b := newBench(t, `
machines: {web: }
provision: [{shell: {inline: "echo seen ${env:TOKEN:-none}", env: {TOKEN: "${env:TOKEN:-none}"}}}]`)
	b.env = []string{"TOKEN=token-orchid"}
	b.ok(b.up(UpOptions{}))
	b.env = nil
	b.ok(Collect(b.Context(), b.folder(), CollectOptions{Dir: b.dir + "/out"}))
	b.has(b.uploaded(b.dir+"/out"), "seen ***")
	b.lacks(b.uploaded(b.dir+"/out"), "orchid")
}

func TestATestIsRefusedIfItsEvidenceWouldMixWithTheUsersFiles(t *testing.T) {
	b := newBench(t, verified)
	b.ok(os.MkdirAll(b.dir+"/run/mine", 0o700))
	_, err := b.test(b.Context(), TestOptions{Artifacts: b.dir})
	b.refused(err, "has files that mctl did not write")
}

func TestALabFromTheCacheMasksTheVaultsOfItsRestoredSteps(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, `
machines: {web: }
provision:
  - {ansible: {playbook: site.yml, vault_password_file: password}, cache: true}
  - {shell: echo seen vault-orchid >/var/log/syslog, cache: true}`)
	b.writeVault("vault.yml", "key: vault-orchid\n")
	b.write("site.yml", "[{hosts: web, gather_facts: false, vars_files: [vault.yml], tasks: []}]")
	b.ok(b.up(UpOptions{}))
	b.ok(b.destroy())
	b.checkOut("fresh")
	b.ok(b.up(UpOptions{}))
	b.has(b.said(event.Notice), "cache hit: restoring the lab after step shell")
	b.ok(Collect(b.Context(), b.folder(), CollectOptions{Dir: b.dir + "/out"}))
	b.has(b.uploaded(b.dir+"/out"), "seen ***")
}

func TestTheKeyOfSavedLabsIsMaskedUnasked(t *testing.T) {
	b := travelBench(t, `
machines: {web: }
verify: [{local: "echo seen $MCTL_SHARE_KEY; false"}]`)
	_, err := b.test(b.Context(), TestOptions{Artifacts: b.dir + "/out"})
	b.fails(err, "step verify failed")
	_, key, _ := strings.Cut(shareKey, "=")
	b.has(b.uploaded(b.dir+"/out"), "seen ***")
	b.lacks(b.uploaded(b.dir+"/out")+b.uploaded(b.home+"/junit.xml"), key)
}
