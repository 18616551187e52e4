package ansible

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

func TestInventoryHoldsReadyMachinesAndEveryGroup(t *testing.T) {
	l := newLab(t, "lab", "web", "db")
	l.endpoint.User, l.endpoint.KeyFile, l.endpoint.KnownHostsFile = "vagrant", "/lab/key", "/lab/known"
	l.lab.Machines[0].Vars = model.Vars{"ansible_user": "root", "list": []any{"no", 1e21, "{{ x }}"}}
	l.lab.Groups = []machinefile.Group{
		{Name: "all", Vars: model.Vars{"tier": "test"}},
		{Name: "data", Hosts: []string{"db"}},
		{Name: "shop", Hosts: []string{"web", "db"}, Children: []string{"data"}},
	}
	dir := l.state().AnsibleDir("web")
	want := `all:
  hosts:
    web:
      ansible_host: 127.0.0.1
      ansible_port: 1
      ansible_ssh_private_key_file: /lab/key
      ansible_ssh_common_args: "` + connection{endpoint: l.endpoint}.commonArgs() + `"
      ansible_host_key_checking: true
      ansible_ssh_executable: ` + dir + `/ssh
      ansible_sftp_executable: ` + dir + `/sftp
      ansible_scp_executable: ` + dir + `/scp
      ansible_rsync_path: "/bin/sh -c 'test -x \"$0\" && exec \"$0\" \"$@\"; exec rsync \"$@\"' ` + dir + `/rsync"
      mctl_ansible_dir: ` + dir + `
      mctl_user: vagrant
      mctl_hostname: web.test
      mctl_networks:
        back: 198.51.100.1
      mctl_ip: 192.0.2.1
      ansible_user: root
      list:
        - "no"
        - 1.0e+21
        - "{{ x }}"
  children:
    data: {}
    shop:
      hosts:
        web: {}
      children:
        data: {}
  vars:
    tier: test
`
	if got := string(must(l.inventory("db"))); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestInventoryNamesAValueThatAnsibleCannotRead(t *testing.T) {
	l := newLab(t, "lab", "web")
	l.lab.Machines[0].Vars = model.Vars{"motd": []any{"caf\xe9"}}
	if _, err := l.inventory(); err == nil || !strings.Contains(err.Error(), "web: motd: item 1") {
		t.Errorf("got %v", err)
	}
}

func TestKeyOfTheUsersOwnWinsUnderEitherName(t *testing.T) {
	l := newLab(t, "lab", "web")
	l.lab.Machines[0].Vars = model.Vars{"ansible_private_key_file": "mine"}
	if got := string(must(l.inventory())); strings.Contains(got, "ansible_ssh_private_key_file") {
		t.Error(got)
	}
}

func TestAnsibleReadsAwkwardNamesInOrder(t *testing.T) {
	t.Parallel()
	names := []string{"no", "123", "z", "1e3", "null", "0755", strings.Repeat("a", 63)}
	l := newLab(t, "lab", names...)
	l.lab.Groups = []machinefile.Group{
		{Name: "empty"},
		{Name: "on", Hosts: []string{"123"}},
		{Name: "plugin", Children: []string{"on", "empty"}},
		{Name: "web-tier", Hosts: []string{"no"}},
	}
	r := l.run(`
- hosts: "no"
  tasks:
    - assert:
        that:
          - groups.all == names
          - groups.plugin == ['123'] and groups.empty == [] and groups['web-tier'] == ['no']
          - hostvars['123'].mctl_networks.back == '198.51.100.2'
`)
	r.ExtraVars = model.Vars{"names": decode[any](must(json.Marshal(names)))}
	r.Limit = []string{"no"}
	l.play(r)
	if l.output.has("WARNING") || !slices.Equal(l.played(), r.Limit) {
		t.Errorf("%+v\n%s", l.played(), l.output)
	}
}

func traps() []any {
	return []any{
		"", " ", "yes", "No", "y", "OFF", "~", "null", "false", "1.10", "0755", "0o17", "0x1f", "1_000", "1e3", ".inf",
		"52:54:00:12:34:56", "2001-12-14", "<<", "=", "- a", "a: b", "a #b", "*a", "!a", `"'\`, "[1, 2]", "{'a': 1}",
		"two\nlines\n", " a\n  b\n\n", "\r\t\x00\x1b", "\u0085\u00a0\u2028\ufeff", "é😀", strings.Repeat("long  ", 60),
		nil, true, int64(math.MinInt64), 1e21, 1e-7, 3.0, 5e-324, math.MaxFloat64, []any{}, map[string]any{},
	}
}

func values(depth int) *rapid.Generator[any] {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-+0-9a-fxoynE._:~ \n]{1,6}`)).
		Filter(func(s string) bool {
			return !strings.Contains(s, "{{") && !strings.Contains(s, "{%") && !strings.Contains(s, "{#")
		})
	kinds := []*rapid.Generator[any]{
		rapid.SampledFrom(traps()), text.AsAny(), rapid.Int64().AsAny(),
		rapid.Float64Range(-math.MaxFloat64, math.MaxFloat64).AsAny(),
	}
	if depth > 0 {
		inner := values(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(text, inner, 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

// typed gives decoded JSON the types of Vars. Python writes every float with a
// point or an exponent.
func typed(value any) any {
	switch v := value.(type) {
	case json.Number:
		if strings.ContainsAny(v.String(), ".e") {
			return must(v.Float64())
		}
		return must(v.Int64())
	case []any:
		for i := range v {
			v[i] = typed(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = typed(v[key])
		}
	}
	return value
}

func TestVarsKeepTheirValueAndType(t *testing.T) {
	t.Parallel()
	needAnsible(t)
	// Starting Ansible takes too long to do for each case, so they go together.
	batch := traps()
	for _, trap := range traps() {
		if key, ok := trap.(string); ok {
			batch = append(batch, map[string]any{key: true})
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		batch = append(batch, rapid.SliceOfN(values(2), 5, 5).Draw(t, "values")...)
	})

	l := newLab(t, "lab", "web")
	l.lab.Machines[0].Vars = model.Vars{"of_host": batch}
	l.lab.Groups = []machinefile.Group{{Name: "all", Vars: model.Vars{"of_group": batch}}}
	r := l.run(fmt.Sprintf(`
- hosts: all
  connection: local
  tasks:
    - copy: {dest: %q, content: "{{ {'playbook': of_host, 'group': of_group, 'extra': extra} | to_json }}"}
`, l.path("seen.json")))
	r.ExtraVars = model.Vars{"extra": batch}
	l.play(r)

	seen := decode[map[string][]any](must(os.ReadFile(l.path("seen.json"))))
	seen["inventory"] = decode[struct {
		Values []any `json:"of_host"`
	}](l.tool(r, "ansible-inventory", "--host", "web")).Values
	for _, source := range []string{"playbook", "group", "extra", "inventory"} {
		if len(seen[source]) != len(batch) {
			t.Fatalf("%s: got %d values, want %d", source, len(seen[source]), len(batch))
		}
		for i, want := range batch {
			if got := typed(seen[source][i]); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %#v, want %#v", source, got, want)
			}
		}
	}
}

func TestPlainAnsibleFindsTheLabsVarsThroughPlaybookDir(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	l.write("group_vars/all.yml", "of_group: one")
	l.write("host_vars/web.yml", "of_host: two")
	out := l.tool(l.run(), "ansible", "--playbook-dir", ".", "all", "-m", "debug", "-a", "msg={{of_group}}-{{of_host}}")
	if !strings.Contains(string(out), "one-two") {
		t.Errorf("%s", out)
	}
}
