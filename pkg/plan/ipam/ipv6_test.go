package ipam

import (
	"fmt"
	"testing"

	"mctl/pkg/machinefile"
)

func TestAnIPv6AddressEndsLikeTheIPv4OneUnlessThatIsTakenOrOutside(t *testing.T) {
	lan, link := nat("lan", "10.1.0.0/24"), nat("link", "10.2.0.0/24")
	lan.CIDR6, link.CIDR6 = cidr("fd00:1::/64"), cidr("fd00:2::/126")
	b := newBench([]machinefile.Network{lan, link, nat("old", "10.3.0.0/24")}, on("a", "old", "lan", "link"), on("b", "lan=10.1.0.200"), on("c", "lan"), on("d", "lan"))
	b.file.Machines[3].NICs[0].IP6 = ip("fd00:1::12")
	for range 2 {
		if err := b.up(); err != nil {
			t.Fatal(err)
		}
		var got string
		for _, m := range b.Machines {
			got += fmt.Sprint(m.Addresses6(), " ")
		}
		if want := "map[lan:fd00:1::11 link:fd00:2::1] map[lan:fd00:1::200] map[lan:fd00:1::1] map[lan:fd00:1::12] "; got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
	if got := Address6For(b.machine("b"), b.machine("a")); got != ip("fd00:1::11") {
		t.Errorf("b knows a as %s", got)
	}

	b.running, b.file.Machines[3].NICs[0].IP6 = []string{"a"}, ip("fd00:1::11")
	says(t, b.up(), "fd00:1::11 belongs to a")
}
