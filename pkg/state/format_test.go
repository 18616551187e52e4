package state

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/model"
)

// The fixture is never edited: it stands for the labs that people already have.
func formatOne(t *testing.T) Dir {
	d := At(t.TempDir())
	check(t, os.CopyFS(d.Path(), os.DirFS("../../testdata/state-v1")))
	return d
}

func TestALabOfFormatOneOpensWhole(t *testing.T) {
	lab, err := formatOne(t).Lab()
	check(t, err)
	const root = "/var/lib/mctl/"
	var session map[string]any
	check(t, json.Unmarshal(lab.Site.Private, &session))
	equal(t, session, map[string]any{"runtime": root + "run", "config": root + "config", "data": root + "data", "cache": root + "cache", "uid": 65534.0, "gid": 65533.0})
	equal(t, lab, Lab{
		Format: 1, ID: "0a1b2c3d4e5f", Slug: "shop", Path: "/home/ada/Réseaux & it's", File: "machinefile.yaml",
		Site: Site{URI: "qemu:///session", Pool: "default", Home: root + "data", Private: lab.Site.Private},
		Networks: []model.Network{
			{Mode: model.ModeNAT, CIDR: netip.MustParsePrefix("192.168.160.0/24"), DHCP: true},
			{
				Name: "backend", Mode: model.ModeIsolated, CIDR: netip.MustParsePrefix("192.168.124.0/24"),
				Domain: "shop.test", LocalOnly: true, Bridge: "shop0", Autostart: true, DHCP: true,
			},
			{Name: "office", Mode: model.ModeExternal, External: "default"},
		},
		Saving: Saving{ID: "f5e4d3c2b1a0", Machines: []string{"web1", "db"}, Paused: []string{"web1"}},
	})
}

func TestAMachineOfFormatOneOpensWhole(t *testing.T) {
	m, err := formatOne(t).Machine("web1")
	check(t, err)
	backend, office := netip.MustParsePrefix("192.168.124.21/24"), netip.MustParseAddr("192.168.122.57")
	equal(t, m, Machine{Spec: model.Spec{
		Name: "web1", UUID: "6f1c2a34-5b6d-4e7f-8091-a2b3c4d5e6f7",
		Image: model.Image{
			Source: "/home/ada/images/lean.box", Relative: "../images/lean.box", Digest: strings.Repeat("0123456789abcdef", 4), Box: true,
			Key: "/home/ada/images/box_key", Base: "mctl-base-0123456789abcdef.qcow2", Format: "qcow2", Size: 2 * model.GiB,
		},
		User: "vagrant", Firmware: model.UEFI, CloudInit: "aabbccddeeff",
		Hostname: "www-1", CPUs: 2, Memory: model.GiB, CPUModel: "host-model", Nested: true, Disk: 20 * model.GiB,
		Disks:  []model.Disk{{Serial: "data", Size: 5 * model.GiB}},
		Shares: []model.Share{{From: "/home/ada/app", To: "/srv/app"}},
		MAC:    "52:00:00:00:00:01", IP: netip.MustParseAddr("192.168.160.11"),
		NICs: []model.NIC{
			{Network: "backend", MAC: "52:00:00:00:00:02", Address: backend, Configure: true},
			{Network: "office", MAC: "52:00:00:00:00:03", Leased: office},
		},
		Ports:   []model.Port{{Host: netip.MustParseAddrPort("127.0.0.1:5353"), Guest: 53, Protocol: model.UDP}},
		Private: json.RawMessage(`{"loopback":{"22":40022}}`),
	},
		HasDisk: true, Secured: true, Ready: true, Destroying: true, ClockBehind: true,
		Provisioned: []string{"prepare", "ansible"}, HooksDone: []string{"after_ready"},
	})
	equal(t, m.Addresses(), map[string]netip.Addr{"backend": backend.Addr(), "office": office})
}

func TestTheEnginesDataOfTheSecondReleaseBecomesPrivateAndStaysSo(t *testing.T) {
	d := At(t.TempDir())
	check(t, os.CopyFS(d.Path(), os.DirFS("../../testdata/state-v1-engines")))
	for name, want := range map[string]model.Spec{
		"rootless": {OtherSSHPorts: []uint16{2222, 2200}, MovedSSH: 2222, Private: json.RawMessage(`{"loopback":{"22":40022,"2222":40023}}`)},
		"incus":    {Host: "@gpu", Private: json.RawMessage(`{"member":"m2","mtus":{"52:00:00:00:00:01":1400}}`)},
	} {
		want.Name, want.UUID = name, "6f1c2a34-5b6d-4e7f-8091-a2b3c4d5e6f7"
		for range 2 { // as the release wrote it, and as this one does
			m, err := d.Machine(name)
			check(t, err)
			equal(t, m.Spec, want)
			check(t, d.SaveMachine(m))
		}
	}
}

func TestHooksOfFormatOneOpenWhole(t *testing.T) {
	d := formatOne(t)
	equal(t, d.DestroyHooks("web1"), DestroyHooks{
		Format: 1, Machine: "web1", UUID: "6f1c2a34-5b6d-4e7f-8091-a2b3c4d5e6f7", Env: []string{"MCTL_MACHINE=web1", "MCTL_IP=192.168.160.11"},
		Hooks: []Hook{{Key: "drain", Everywhere: true, Name: "drain", Event: model.BeforeDestroy, Command: "drain --now", InGuest: true, Timeout: 30 * time.Second, Continue: true}},
	})
	pending, err := d.PendingHooks()
	check(t, err)
	equal(t, pending, []DestroyHooks{{
		Format: 1, Machine: "web2", UUID: "11111111-2222-4333-8444-555555555555", Env: []string{"MCTL_MACHINE=web2"},
		Hooks: []Hook{{Key: "revoke", Name: "revoke", Event: model.AfterDestroy, Command: "./revoke.sh", Timeout: 5 * time.Minute, Continue: true}},
	}})
}

func TestANewerFormatIsRefusedWhateverItsShape(t *testing.T) {
	d := formatOne(t)
	const newer = `{"id": {"of": "another type"}, "hooks": 7, "format": 2}`
	write(t, d.labFile(), newer)
	write(t, filepath.Join(d.pendingDir(), "new.json"), newer)
	_, labErr := d.Lab()
	_, pendingErr := d.PendingHooks()
	for _, err := range []error{labErr, pendingErr} {
		if err == nil || !strings.Contains(err.Error(), "has format 2, and this mctl reads up to 1: upgrade mctl") {
			t.Errorf("got %v", err)
		}
	}
	equal(t, read(t, d.labFile()), newer)
}
