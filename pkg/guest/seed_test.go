package guest

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %#v\nwant %#v", got, want)
	}
}

func newGuest() Guest {
	return Guest{
		Record: state.Machine{Spec: model.Spec{Name: "web", Hostname: "web", User: "mctl", UUID: "6f1c2a34-5b6d-4e7f-8091-a2b3c4d5e6f7"}},
		Keys:   state.Keys{Client: must(ssh.NewKeyPair()), Host: must(ssh.NewKeyPair())},
		Hosts:  []HostEntry{{netip.MustParseAddr("10.0.0.11"), []string{"web"}}},
	}
}

// A seed is the files of a seed disk as cloud-init's YAML 1.1 reads them.
type seed map[string]map[string]any

func decode[T any](text string) (value T) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber() // which tells 1 from 1.0
	return must(value, decoder.Decode(&value))
}

func readSeed(t *testing.T, g Guest) seed {
	t.Helper()
	files := map[string]string{}
	for name, content := range must(g.SeedFiles()) {
		files[name] = string(content)
	}
	if !strings.HasPrefix(files["user-data"], "#cloud-config\n") {
		t.Errorf("cloud-init would ignore %q", files["user-data"])
	}
	python := exec.Command("/usr/bin/python3", "-c", `import json, sys, yaml
json.dump({name: yaml.safe_load(text) for name, text in json.load(sys.stdin.buffer).items()}, sys.stdout)`)
	python.Stdin = bytes.NewReader(must(json.Marshal(files)))
	out, err := python.CombinedOutput()
	if err != nil {
		t.Fatalf("python3 with python3-yaml: %v\n%s", err, out)
	}
	return decode[seed](string(out))
}

func TestTheSeedKeepsNamesAndMACsAsText(t *testing.T) {
	g := newGuest()
	g.Record.Hostname, g.Record.User, g.Record.MAC = "no", "no", "52:54:00:12:34:56"
	g.Record.NICs = []model.NIC{
		{MAC: "52:54:00:00:00:01", Address: netip.MustParsePrefix("10.1.0.5/24"), Configure: true},
		{MAC: "52:54:00:00:00:02"},
		{MAC: "52:54:00:00:00:03", Configure: true},
	}
	s := readSeed(t, g)
	equal(t, s["meta-data"], map[string]any{"instance-id": instanceID(g.Record), "local-hostname": "no"})
	equal(t, s["network-config"], decode[map[string]any](`{"version": 2, "ethernets": {
		"nic0": {"match": {"macaddress": "52:54:00:12:34:56"}, "dhcp4": true, "dhcp-identifier": "mac"},
		"nic1": {"match": {"macaddress": "52:54:00:00:00:01"}, "dhcp4": false, "addresses": ["10.1.0.5/24"]},
		"nic3": {"match": {"macaddress": "52:54:00:00:00:03"}, "dhcp4": true, "dhcp-identifier": "mac", "dhcp4-overrides": {"route-metric": 2000}}}}`))
	user := s["user-data"]
	equal(t, user["user"].(map[string]any)["name"], "no")
	equal[any](t, user["ssh_authorized_keys"], []any{g.Keys.Client.Public()})
	hostKeys := user["ssh_keys"].(map[string]any)
	for key, start := range map[string]string{"rsa_public": "ssh-rsa ", "ecdsa_public": "ecdsa-sha2-", "rsa_private": "-----BEGIN", "ecdsa_private": "-----BEGIN"} {
		equal(t, strings.HasPrefix(hostKeys[key].(string), start), true)
		delete(hostKeys, key)
	}
	equal[any](t, hostKeys, map[string]any{"ed25519_private": g.Keys.Host.Private(), "ed25519_public": g.Keys.Host.Public() + "\n"})
	equal[any](t, user["bootcmd"].([]any)[1], []any{"cloud-init-per", "instance", "mctl", "sh", "-c", g.firstBoot()})
	equal(t, user["updates"], nil) // with which every boot would undo a step's edit to the network
}

func TestTheUsersCloudConfigKeepsItsValuesAndTypes(t *testing.T) {
	g := newGuest()
	g.CloudInit = model.Vars{"typed": []any{false, nil, int64(420), 1.1, []any{}, map[string]any{}}}
	for _, text := range []string{
		"no", "false", "on", "~", "null", "", "1.10", "0644", "1_000", "1e3", "52:54:00:12:34:56", "2024-01-02", "=",
		"a: b # c", `"it's" \n`, "{{ x }}", "*star", " padded ", "two\nlines\n", "a \n\tb\r\n\n", "Réseaux 🙂", "\x1b[0m", strings.Repeat("long  ", 40),
	} {
		g.CloudInit[text] = map[string]any{"alone": text, "listed": []any{text}}
	}
	got := readSeed(t, g)["user-data"]
	for key, want := range decode[map[string]any](string(must(json.Marshal(g.CloudInit)))) {
		equal(t, got[key], want)
	}
}

func TestTheUsersCloudConfigIsMergedOverOurs(t *testing.T) {
	g := newGuest()
	g.CloudInit = model.Vars{
		"ssh_authorized_keys": "ssh-ed25519 alone", "bootcmd": nil, "disable_root": false, "packages": []any{"git"},
		"user": map[string]any{"shell": "/bin/zsh"},
	}
	got := readSeed(t, g)["user-data"]
	equal[any](t, got["ssh_authorized_keys"], []any{g.Keys.Client.Public(), "ssh-ed25519 alone"})
	equal(t, len(got["bootcmd"].([]any)), 2)
	equal(t, got["disable_root"], false)
	equal[any](t, got["packages"], []any{"git"})
	user := got["user"].(map[string]any)
	equal(t, []any{user["name"], user["shell"]}, []any{"mctl", "/bin/zsh"})
}

func TestTheInstanceIDChangesWithTheNICsAndWithNothingElse(t *testing.T) {
	record := newGuest().Record
	for what, step := range map[string]struct {
		changes bool
		edit    func(*state.Machine)
	}{
		"hardware":         {false, func(m *state.Machine) { m.CPUs, m.Disk, m.Hostname = 4, model.GiB, "www" }},
		"a lease":          {false, func(m *state.Machine) { m.NICs[0].Leased = netip.MustParseAddr("10.0.0.9") }},
		"a restore":        {false, func(m *state.Machine) { m.SavedAs, m.UUID = m.UUID, "another" }},
		"an address":       {true, func(m *state.Machine) { m.NICs[0].Address = netip.MustParsePrefix("10.0.0.9/24") }},
		"a name":           {true, func(m *state.Machine) { m.Interface = "wan" }},
		"the first MAC":    {true, func(m *state.Machine) { m.MAC = "m0" }},
		"a NIC left alone": {true, func(m *state.Machine) { m.NICs = append(m.NICs, model.NIC{MAC: "m2"}) }},
	} {
		record.NICs = []model.NIC{{MAC: "m1", Configure: true}}
		before, edited := instanceID(record), record
		step.edit(&edited)
		if after := instanceID(edited); (after != before) != step.changes || !strings.HasPrefix(after, record.UUID) {
			t.Errorf("after %s, %s is %s", what, before, after)
		}
	}
}
