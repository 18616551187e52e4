package ipam

import (
	"strings"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

func TestNamesBeginWithTheFullestAndRepeatNone(t *testing.T) {
	for _, c := range []struct{ hostname, domain, want string }{
		{"web", "", "web"},
		{"www", "", "www web"},
		{"web", "shop.test", "web.shop.test web"},
		{"www", "shop.test", "www.shop.test www web web.shop.test"},
		{"www.example.org", "shop.test", "www.example.org web web.shop.test"},
	} {
		if got := strings.Join(Names(model.Spec{Name: "web", Hostname: c.hostname}, c.domain), " "); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestAPeerIsKnownOnItsFirstSharedNetwork(t *testing.T) {
	peer := state.Machine{Spec: model.Spec{IP: ip("10.0.0.9"), NICs: []model.NIC{
		{Network: "leased", Leased: ip("10.1.0.9"), Configure: true},
		{Network: "bare", Address: cidr("10.2.0.9/24")},
		{Network: "front", Address: cidr("10.3.0.9/24"), Configure: true},
		{Network: "back", Address: cidr("10.4.0.9/24"), Configure: true},
	}}}
	for networks, want := range map[string]string{"": "10.0.0.9", "leased bare": "10.0.0.9", "back": "10.4.0.9", "back front": "10.3.0.9", "back -front": "10.4.0.9"} {
		var viewer state.Machine
		for network := range strings.FieldsSeq(networks) {
			name, unconfigured := strings.CutPrefix(network, "-")
			viewer.NICs = append(viewer.NICs, model.NIC{Network: name, Configure: !unconfigured})
		}
		if got := AddressFor(viewer, peer); got != ip(want) {
			t.Errorf("from %q it is %s, want %s", networks, got, want)
		}
	}
}

func TestNICsDifferOnlyInWhatTheFileSays(t *testing.T) {
	m := state.Machine{Spec: model.Spec{NICs: []model.NIC{
		{Network: "a", MAC: "52:00:00:00:00:01", Address: cidr("10.1.0.11/24"), Configure: true},
		{Network: "b", Configure: true},
		{Network: model.Management, Configure: true},
	}}}
	pinned := on("", "a", "b")
	pinned.NICs[0].MAC, pinned.NICs[1].Configure = "52:00:00:00:00:02", false
	for want, config := range map[string]machinefile.Machine{
		"a, b -> a, b":                     on("", "a", "b"),
		"a, b -> b, a":                     on("", "b", "a"),
		"a, b -> ":                         on(""),
		"a=10.1.0.11, b -> a=10.1.0.11, b": on("", "a=10.1.0.11", "b"),
		"a=10.1.0.11, b -> a=10.1.0.12, b": on("", "a=10.1.0.12", "b"),
		"a 52:00:00:00:00:01, b -> a 52:00:00:00:00:02, b unconfigured": pinned,
	} {
		if is, wanted := CompareNICs(m, config); is+" -> "+wanted != want {
			t.Errorf("got %s -> %s, want %s", is, wanted, want)
		}
	}
}

func TestAMachineCannotReturnToAPlaceThatIsGone(t *testing.T) {
	for want, change := range map[string]func(*Layout){
		"<nil>": func(*Layout) {},
		"a was on network lan, which has been removed or moved": func(l *Layout) { l.Networks = l.Networks[:1] },
		"a was on network lan":                             func(l *Layout) { l.Networks[1].CIDR = cidr("10.1.0.0/25") },
		"a was on the management network, which has moved": func(l *Layout) { l.Networks[0].CIDR = cidr("10.9.0.0/24") },
		"a had 10.1.0.11, which now belongs to b":          func(l *Layout) { l.Machines[1].NICs = l.Machines[0].NICs },
	} {
		b := newBench([]machinefile.Network{nat("lan", "10.1.0.0/24")}, on("a", "lan"), on("b", "lan"))
		says(t, b.up(), "<nil>")
		change(&b.Layout)
		says(t, CheckAddresses(b.Layout, []string{"a"}), want)
		says(t, CheckAddresses(b.Layout, nil), "<nil>")
	}
}
