package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/evidence"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/kinds"
)

// A checkout is a lab's folder inside a repository.
type checkout struct {
	testing.TB
	dir     string
	environ []string
}

const machines = `
machines:
  web:
    image: debian/13
    vars: {ratio: 1}
    ports: ["8080:80"]
    sync: [{from: www, to: /srv, exclude: ["*.tmp"]}]
groups: {front: {hosts: web}}
provision:
`

const play = machines + `
  - name: base
    ansible: {playbook: site.yml, vault_password_file: ../.vault, raw_args: [-e, "@../extra.yml", -i, ../inventory]}
    cache: `

func newCheckout(t testing.TB, text string) *checkout {
	c := &checkout{TB: t, dir: filepath.Join(t.TempDir(), "lab")}
	c.environ = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "ANSIBLE_CONFIG=" + c.dir + "/ansible.cfg"}
	for _, name := range []string{
		"site.yml", "README.md", "roles/base/tasks/main.yml", "roles/base/templates/motd.j2", "group_vars/all.yml", "www/index.html",
		"../.vault", "../.other-vault", "../extra.yml", "../shared/common/tasks/main.yml", "../galaxy/ntp/tasks/main.yml", ".git/HEAD",
	} {
		c.write(name, "one")
	}
	c.write("ansible.cfg", "[defaults]\nroles_path = ../galaxy\nfilter_plugins = ../filters\nvault_identity_list = dev@../.other-vault\n")
	c.write("machinefile.yaml", text)
	c.ok(errors.Join(os.Symlink("../../shared/common", c.dir+"/roles/common"), os.Symlink("..", c.dir+"/roles/base/loop")))
	return c
}

func (c *checkout) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// write keeps the time of the file, as an archive or a careless tool may.
func (c *checkout) write(name, content string) {
	path, then := filepath.Join(c.dir, name), time.Unix(1_700_000_000, 0)
	c.ok(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644), os.Chtimes(path, then, then)))
}

func (c *checkout) edit(old, replacement string) {
	text, err := os.ReadFile(c.dir + "/machinefile.yaml")
	c.ok(err)
	c.write("machinefile.yaml", strings.Replace(string(text), old, replacement, 1))
}

// request is for the lab as its files are now.
func (c *checkout) request() Request {
	c.Helper()
	file, err := machinefile.Load(c.dir+"/machinefile.yaml", nil, kinds.All)
	c.ok(err)
	return Request{
		Project: step.Project{File: file, Environ: c.environ}, Reader: inputs.NewReader(step.Project{File: file, Environ: c.environ}.Roots(), file.Sources(), ""), Steps: file.Steps,
		Machines: []state.Machine{{Spec: model.Spec{Name: "web"}}}, Emit: func(e event.Event) { c.Errorf("it says: %s", e.Message) },
	}
}

func (c *checkout) cache() *Chain { return LookUp(c.Context(), c.request()) }

// What a play reads by itself is recorded, which the tests of packages ansible and lab show.
func TestWhatIsStatedChangesWithEachInputAndWithNothingElse(t *testing.T) {
	file := func(name string) func(*checkout) { return func(c *checkout) { c.write(name, "two") } }
	setting := func(old, now string) func(*checkout) { return func(c *checkout) { c.edit(old, now) } }
	const same = "same"
	for name, c := range map[string]struct {
		edit func(*checkout)
		// What a miss says with `cache: true`, and with inputs if that differs.
		unlisted, listed string
	}{
		"nothing":              {edit: func(*checkout) {}},
		"the playbook":         {file("site.yml"), "site.yml changed", same},
		"a role":               {file("roles/base/tasks/main.yml"), "", "roles/base/tasks/main.yml changed"},
		"a role behind a link": {file("../shared/common/tasks/main.yml"), "", "roles/common/tasks/main.yml changed"},
		"new host_vars":        {file("host_vars/web.yml"), "host_vars is new", same},
		"a synced file":        {file("www/index.html"), "www/index.html changed", ""},
		"one that is excluded": {edit: file("www/x.tmp")},
		"another file":         {edit: file("README.md")},
		"a report": {edit: func(c *checkout) {
			c.write("www/junit.xml", evidence.ReportHeading+"<testsuites/>")
			c.write("www/evidence/run/"+evidence.ReportMarker, "")
			c.write("www/evidence/run/provision.log", "")
		}},
		"a file beside a report": {func(c *checkout) {
			c.write("www/build/run/"+evidence.ReportMarker, "")
			c.write("www/build/app", "")
		}, "www/build is new, www/build/app is new", ""},
		"Git's own":            {edit: file(".git/HEAD")},
		"mctl's own":           {edit: file(".mctl/lab.json")},
		"Python's own":         {edit: file("roles/base/library/__pycache__/x.pyc")},
		"a file that is gone":  {func(c *checkout) { c.ok(os.Remove(c.dir + "/www/index.html")) }, "www/index.html is gone", ""},
		"a file made runnable": {func(c *checkout) { c.ok(os.Chmod(c.dir+"/site.yml", 0o755)) }, "site.yml changed", same},
		"Ansible's display": {edit: func(c *checkout) {
			c.environ = append(c.environ, "ANSIBLE_FORCE_COLOR=1", "ANSIBLE_STDOUT_CALLBACK=yaml")
			c.edit("playbook:", "verbose: 2, accelerate: none, playbook:")
		}},
		"another folder of the same name": {func(c *checkout) {
			c.write("../other/www/index.html", "one")
			c.edit("from: www", "from: ../other/www")
		}, "the settings of web changed (syncs)", same},
		"an Ansible variable": {func(c *checkout) { c.environ = append(c.environ, "ANSIBLE_FORKS=1") }, "ANSIBLE_FORKS is new", same},
		"an Ansible option":   {setting("playbook:", "become: true, playbook:"), "the step changed (become)", same},
		"a variable's type":   {setting("ratio: 1", "ratio: 1.0"), "the vars of web changed (ratio)", same},
		"a group":             {setting("{hosts: web}", "{}"), "the groups changed", same},
		"a machine's setting": {setting("image:", "memory: 2GiB\n    image:"), "the settings of web changed (memory)", same},
		"a host port":         {edit: setting("8080:", "8081:")},
		"a comment":           {edit: setting("machines:", "machines: # all of them")},
	} {
		if c.listed == same {
			c.listed = c.unlisted
		}
		for cache, want := range map[string]string{"true": c.unlisted, `{inputs: ["roles/**"]}`: c.listed} {
			t.Run(name+" with "+cache, func(t *testing.T) {
				t.Parallel()
				before, other := newCheckout(t, play+cache).cache().layers, newCheckout(t, play+cache)
				c.edit(other)
				after := other.cache().layers
				got := after[0].Inputs.ChangesSince(before[0].Inputs).String()
				if got == "" {
					got = after[1].Inputs.ChangesSince(before[1].Inputs).String()
				}
				if got != want || (want == "" && after[1].Settings != before[1].Settings) {
					t.Errorf("got %q with the keys %s and %s, want %q", got, before[1].Settings, after[1].Settings, want)
				}
			})
		}
	}
}

func TestAFileThatIsRewrittenInPlaceIsReadAgain(t *testing.T) {
	c := newCheckout(t, play+"true")
	cache := c.cache()
	time.Sleep(20 * time.Millisecond) // a tick of the kernel's clock
	c.write("site.yml", "two")
	c.write("fetched/kubeconfig", "an output")
	now, _, err := cache.read(t.Context(), cache.layers[1])
	c.ok(err)
	if got := now.EditsSince(cache.layers[1].Inputs).String(); got != "site.yml changed" {
		t.Errorf("got %q", got)
	}
}

func TestABootCountsWhatItsHooksRunAndAreTold(t *testing.T) {
	for name, c := range map[string]struct{ hook, old, now, want string }{
		"a script":                {hook: `command: "A=b sh -e ./README.md >>log"`, want: "README.md changed"},
		"a file that it writes":   {hook: `command: "date >README.md; cp site.yml README.md"`},
		"a variable":              {hook: `command: "true", in: guest`, old: "ratio: 1", now: "ratio: 2", want: "the vars of web changed (ratio)"},
		"a port that it is given": {hook: `command: "echo $MCTL_PORT_80", in: guest`, old: "8080:", now: "8081:", want: "a forwarded port changed"},
		"a port that it is not":   {hook: `command: "true", in: guest`, old: "8080:", now: "8081:"},
	} {
		lab := newCheckout(t, machines+"  - {shell: date, cache: true}\nhooks: [{event: after_ready, "+c.hook+"}]")
		before := lab.cache().layers[0].Inputs
		lab.write("README.md", "two")
		lab.edit(c.old, c.now)
		if got := lab.cache().layers[0].Inputs.ChangesSince(before).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAPathInAVariableOfAnsiblesCountsWhole(t *testing.T) {
	key := func(variable string) string {
		c := newCheckout(t, play+"true")
		c.environ = append(c.environ, strings.ReplaceAll(variable, "CHECKOUT", filepath.Dir(c.dir)))
		return c.cache().layers[1].Settings
	}
	if key("ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3") == key("ANSIBLE_PYTHON_INTERPRETER=/opt/venv/bin/python3") {
		t.Error("two interpreters have one key")
	}
	const beside = "ANSIBLE_COLLECTIONS_PATH=CHECKOUT/collections"
	if one, other := key(beside), key(beside); one != other {
		t.Error("two checkouts have different keys")
	}
}

func TestAPatternMayMatchWhatCountsAlready(t *testing.T) {
	c := newCheckout(t, play+`{inputs: ["group_vars/**", group_vars/all.yml, "roles/**", "roles/base/**"]}`)
	if layers := c.cache().layers; len(layers) != 2 {
		t.Error("the step is not cached")
	}
}

func TestAStepThatAsksForAPasswordIsNotCached(t *testing.T) {
	c := newCheckout(t, machines+"  - {ansible: {playbook: site.yml, ask_vault_pass: true}, cache: true}")
	r := c.request()
	if _, err := r.KeyInputs(t.Context(), r.Steps[0]); err == nil || !strings.Contains(err.Error(), "asks for a password") {
		t.Errorf("got %v", err)
	}
}

// BenchmarkInputs hashes files of 10 KiB each, a hundred to a folder.
func BenchmarkInputs(b *testing.B) {
	for _, files := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			c := newCheckout(b, machines+"  - {shell: 'true', cache: true}")
			content := strings.Repeat("0123456789abcdef", 656)
			for i := range files {
				c.write(fmt.Sprintf("www/%d/%d", i/100, i), content)
			}
			b.SetBytes(int64(files * len(content)))
			for b.Loop() {
				if got := len(c.cache().layers[1].Inputs.Files); got < files {
					b.Fatalf("it has hashed %d files", got)
				}
			}
		})
	}
}

func TestAFileStepsKeyHasItsLinksAndEmptyFolders(t *testing.T) {
	for want, edit := range map[string]func(dir string) error{
		"conf/empty is new": func(dir string) error { return os.Mkdir(dir+"/empty", 0o755) },
		"conf/other is new": func(dir string) error { return os.Symlink("/etc/nowhere", dir+"/other") },
		"conf/site changed": func(dir string) error {
			return errors.Join(os.Remove(dir+"/site"), os.Symlink("/etc/sites/green", dir+"/site"))
		},
	} {
		c := newCheckout(t, machines+"  - {file: {from: conf, to: /etc/app}, cache: true}")
		c.write("conf/main.cfg", "")
		c.ok(os.Symlink("/etc/sites/blue", c.dir+"/conf/site"))
		before := c.cache().layers[1]
		c.ok(edit(c.dir + "/conf"))
		after := c.cache().layers[1]
		if got := after.Inputs.ChangesSince(before.Inputs).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
