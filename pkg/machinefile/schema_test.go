package machinefile

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"
)

// newValidator returns a function that checks YAML against the schema, as an editor would.
func newValidator(t *testing.T) func(text string) error {
	t.Helper()
	text, err := Schema(Kinds)
	equal(t, err, nil)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	equal(t, err, nil)
	compiler := jsonschema.NewCompiler()
	equal(t, compiler.AddResource("schema.json", document), nil)
	schema, err := compiler.Compile("schema.json")
	equal(t, err, nil)
	return func(text string) error {
		var value any
		equal(t, yaml.Unmarshal([]byte(text), &value), nil)
		return schema.Validate(value)
	}
}

func TestTheSchemaAndLoadAgree(t *testing.T) {
	validate := newValidator(t)
	enterLab(t)
	machine := func(settings string) string { return withImage + "machines: {web: {" + settings + "}}" }
	top := func(keys string) string { return withImage + "machines: {web: }\n" + keys }
	for valid, texts := range map[bool][]string{
		true: {
			machine(`cpus: "2", count: "${env:N}", memory: 512, boot_timeout: 90`),
			machine(`nested: yes, primary: "True", autostart: 0, firmware: UEFI, ssh: , disk: null`),
			machine(`groups: one, disks: [5GiB, {size: 1, serial: data}], vars: {a: [{b: c}]}, cloud_init: {runcmd: [ls]}`),
			machine(`networks: [lan, {name: wan, configure: off}]`) + "\nnetworks: {lan: , wan: {mode: isolated}}",
			top("x-anything: [1, {a: 3}]"),
			top("provision: {shell: uptime}"),
			top("provision: [{shell: {inline: ls, env: {A: 1, B: }}}, {ansible: {playbook: site.yml, extra_vars: {a: 1}, verbose: true}}]"),
			top("provision: [{ansible: {playbook: [site.yml], extra_vars: site.yml}}]"),
		},
		false: {
			"[]", top("machnes: {}"), top("version: 0"), top("libvirt: {accel: fast}"), top("libvirt: qemu:///system"),
			withImage + "machines: [web]",
			machine("memroy: 1G"), machine("cpus: many"), machine("cpus: 0"), machine("cpus: 1.5"), machine("cpus: 2000"), machine("count: -1"),
			machine("nested: maybe"), machine("nested: 2"), machine("firmware: efi"), machine("memory: [1G]"), machine("memory: {size: 1G}"),
			machine("vars: text"), machine("groups: [[a]]"), machine("ssh: {usr: me}"), machine("x-mine: 1"), machine("cloud_init: [a]"),
			machine("sync: {from: .}"), machine("disks: {serial: a}"), machine("networks: {ip: 10.0.0.5}"),
			top("hooks: {event: after_up}"), top("hooks: {event: later, command: ls}"),
			top("provision: [{shell: {inline: ls, env: [A]}}]"), top("provision: [{shell: {inline: ls, env: {A: [1]}}}]"),
		},
	} {
		for _, text := range texts {
			_, loading := load(t, text)
			if schema := validate(text); (loading == nil) != valid || (schema == nil) != valid {
				t.Errorf("%s\nLoad says: %v\nthe schema says: %v", text, loading, schema)
			}
		}
	}
}

func TestTheSchemaDescribesEveryKey(t *testing.T) {
	text, err := Schema(Kinds)
	equal(t, err, nil)
	var visit func(shape)
	visit = func(s shape) {
		for _, key := range s.keys {
			quoted, _ := json.Marshal(key.doc)
			if !strings.HasSuffix(key.doc, ".") || !bytes.Contains(text, quoted) {
				t.Errorf("%s is not described: %q", key.name, key.doc)
			}
			visit(key.shape)
		}
		if s.item != nil {
			visit(*s.item)
		}
	}
	visit(labReader(Kinds).shape)
}
