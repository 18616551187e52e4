package ipam

import (
	"strings"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

func TestAPrivateNetworkHeedsOnlyWhatItsGuestsSee(t *testing.T) {
	private := machinefile.Network{Name: "inner", Mode: model.ModePrivate, CIDR: cidr("192.168.160.0/24")}
	other := Claim{Subnet: private.CIDR, Holder: "the lab in /other", Firm: true}
	b := newBench([]machinefile.Network{private}, on("router", "inner=192.168.160.1"))
	b.host.Claims = []Claim{other}
	if err := b.up(); err != nil || b.Networks[0].CIDR.Overlaps(private.CIDR) || b.Machines[0].Addresses()["inner"] != ip("192.168.160.1") {
		t.Errorf("got %+v, %v", b.Layout, err)
	}

	b = newBench([]machinefile.Network{nat("inner", "192.168.160.0/24")}, on("web", "inner"))
	b.host.Claims = []Claim{other}
	if err := b.up(); err == nil || !strings.Contains(err.Error(), "the lab in /other") || !strings.Contains(err.Error(), "`mode: private`") {
		t.Errorf("got %v, want the other lab and the way out", err)
	}

	b, other.InGuests = newBench([]machinefile.Network{private}, on("web", "inner")), true
	b.host.Claims = []Claim{other}
	if err := b.up(); err == nil || !strings.Contains(err.Error(), "overlaps") {
		t.Errorf("got %v, want a refusal", err)
	}
}
