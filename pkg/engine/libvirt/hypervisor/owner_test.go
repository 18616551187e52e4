package hypervisor

import (
	"encoding/xml"
	"fmt"
	"os"
	"testing"

	"libvirt.org/go/libvirtxml"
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

func TestWhatANewerMctlMadeIsRefused(t *testing.T) {
	m, _ := parseMetadata(`<lab xmlns="urn:mctl" format="2" id="a" slug="s" name="web"/>`, namespace)
	equal(t, fmt.Sprint(m.usable()), "mctl-s-a-web has metadata of format 2, and this mctl reads up to 1: upgrade mctl")
}
