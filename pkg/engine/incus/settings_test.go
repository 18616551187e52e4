//go:build realincus

package incus

import (
	"context"
	"net/http"
	"net/netip"
	"os"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// Where Incus can make no VM, it still checks each of a VM's settings and devices in a profile.
func TestIncusAcceptsTheSettingsOfAVM(t *testing.T) {
	ctx := context.WithoutCancel(t.Context())
	must := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	e, err := Open(ctx, "incus:///", engine.Request{Getenv: os.Getenv})
	must(t, err)
	defer e.Close()
	l := lab{e, engine.Label{ID: "0123456789ab", Slug: "vms", Storage: "default"}}
	networks := []model.Network{{Name: model.Management, Mode: model.ModeNAT, DHCP: true, CIDR: netip.MustParsePrefix("10.99.0.0/24")}}
	defer func() { must(t, l.RemoveNetworks(ctx)) }()
	must(t, l.EnsureNetworks(ctx, model.Topology{Networks: networks}))

	for name, vm := range map[string]struct {
		firmware model.Firmware
		image    model.Image
		csm      string
		seeded   bool
	}{
		"bios":   {firmware: model.BIOS, csm: "true", seeded: true},
		"uefi":   {firmware: model.UEFI, csm: "false", seeded: true},
		"native": {firmware: model.UEFI, image: model.Image{Native: true}, csm: "false"},
	} {
		t.Run(name, func(t *testing.T) {
			m := model.Spec{Name: name, Image: vm.image, MAC: "52:54:00:00:00:01", IP: netip.MustParseAddr("10.99.0.10")}
			m.Firmware, m.CPUs, m.Memory, m.Disk = vm.firmware, 2, model.GiB, 10*model.GiB
			s := l.settings(engine.Spec{Machine: m, Networks: networks, Seed: map[string][]byte{"user-data": []byte("#cloud-config\n{}\n")}})
			if _, seeded := s.Devices["seed"]; seeded != vm.seeded || s.Config["security.csm"] != vm.csm {
				t.Errorf("got %+v", s)
			}
			profile := api.Profile{Name: name, Config: s.Config, Devices: s.Devices}
			must(t, api.Change(ctx, e.api, http.MethodPost, api.At("profiles"), profile))
			must(t, e.api.Delete(ctx, api.At("profiles", name)))

			s.Devices["root"]["io.bus"] = "floppy"
			if err := api.Change(ctx, e.api, http.MethodPost, api.At("profiles"), profile); !api.Says(err, "io.bus") {
				t.Errorf("Incus does not check a VM's devices: %v", err)
			}
		})
	}
}
