package hypervisor

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"testing"
	"time"

	"libvirt.org/go/libvirtxml"

	"mctl/pkg/state"
)

func TestOnlyTheLabsOwnVolumesHaveAMachine(t *testing.T) {
	for volume, want := range map[string]string{
		shop.Volume("web", RootVolume):                    "web",
		shop.Volume("web-1", "disk-a+b.qcow2"):            "web-1",
		"mctl-shop-0a1b2c3d4e5f-web.qcow2":                "",
		"mctl-shop-0a1b2c3d4e5f0-web+root.qcow2":          "",
		"mctl-shop-ffffffffffff-web+root.qcow2":           "",
		"mctl-shop-2-0a1b2c3d4e5f-web+root.qcow2":         "",
		"backup-of-mctl-shop-0a1b2c3d4e5f-web+root.qcow2": "",
		"mctl-shop-0a1b2c3d4e5f+root.qcow2":               "",
	} {
		if got, ours := shop.MachineOf(volume); ours != (want != "") || (ours && got != want) {
			t.Errorf("%s gave %q, %v", volume, got, ours)
		}
	}
}

// The fixtures are never edited: they stand for the labs that people already have.
func TestMetadataOfFormatOneOpensWhole(t *testing.T) {
	owner := shop
	owner.Path = "/home/ada/Réseaux & it's"
	for file, name := range map[string]string{"domain.xml": "web1", "network.xml": "backend"} {
		var section libvirtxml.NetworkMetadata
		must(0, xml.Unmarshal(must(os.ReadFile("../../../../testdata/metadata-v1/"+file)), &section))
		m, found := parseMetadata(section.XML, namespace)
		equal(t, []any{found, m.usable(), m.Format, m.Name, m.Owner}, []any{true, nil, 1, name, owner})
	}
}

func TestMetadataIsOursOnlyInOurNamespace(t *testing.T) {
	for _, elements := range []string{"", "<lab", `<lab id="a"/>`, `<lab xmlns="urn:other" id="a"/>`, `<lab xmlns="urn:mctl"/>`} {
		if m, found := parseMetadata(elements, namespace); found {
			t.Errorf("%s gave %+v", elements, m)
		}
	}
	stripped, _ := parseMetadata(must(shop.metadata("", "web")), "")
	equal(t, stripped.Owner, shop)
}

func TestASnapshotOfFormatOneOpensWhole(t *testing.T) {
	text := must(os.ReadFile("../../../../testdata/snapshot-v1/description.json"))
	s, ours, err := parseSnapshot(string(text))
	equal(t, []any{err, ours, s.ID, s.Name, s.Memory, s.Pushed}, []any{nil, true, "f5e4d3c2b1a0", `clean & "ready"`, true, true})
	var record state.Machine
	if err := json.Unmarshal(s.Record, &record); err != nil {
		t.Fatal(err)
	}
	equal(t, []any{s.Taken, record.Hostname}, []any{time.Date(2026, 3, 4, 5, 6, 7, 5e8, time.UTC), "www-1"})
	var stored, kept struct{ Machine map[string]any }
	must(0, json.Unmarshal(text, &stored))
	must(0, json.Unmarshal(must(json.Marshal(s)), &kept))
	for key, want := range stored.Machine {
		equal(t, kept.Machine[key], want)
	}
}

func TestOtherSnapshotsAreNotOurs(t *testing.T) {
	for _, description := range []string{"", "before the upgrade", "{}", `{"id": "a", "taken": 7}`} {
		if _, ours, err := parseSnapshot(description); ours || err != nil {
			t.Errorf("%q gave %v, %v", description, ours, err)
		}
	}
}

func TestWhatANewerMctlMadeIsRefused(t *testing.T) {
	m, _ := parseMetadata(`<lab xmlns="urn:mctl" format="2" id="a" slug="s" name="web"/>`, namespace)
	equal(t, fmt.Sprint(m.usable()), "mctl-s-a-web has metadata of format 2, and this mctl reads up to 1: upgrade mctl")
	_, _, err := parseSnapshot(`{"format": 2, "name": "clean", "machine": []}`)
	equal(t, fmt.Sprint(err), "snapshot clean has format 2, and this mctl reads up to 1: upgrade mctl")
}
