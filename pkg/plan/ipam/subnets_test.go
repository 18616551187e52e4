package ipam

import (
	"testing"

	"mctl/pkg/machinefile"
)

func TestANewNetworkLeavesAStoppedOneItsSubnet(t *testing.T) {
	b := newBench([]machinefile.Network{nat("old", "")}, on("a", "old"))
	b.gives(t, "=192.168.160.0/24 old=192.168.161.0/24 a: 192.168.160.11 192.168.161.11/24")
	b.file.Networks = []machinefile.Network{nat("new", ""), nat("old", "")}
	b.gives(t, "=192.168.160.0/24 new=192.168.162.0/24 old=192.168.161.0/24 a: 192.168.160.11 192.168.161.11/24")
}

func TestANarrowedSubnetLeavesNobodyOnItsFirstAddresses(t *testing.T) {
	b := newBench([]machinefile.Network{nat("lan", "10.1.0.0/24")}, on("a", "lan"), on("b", "lan"), on("c", "lan"))
	says(t, b.up(), "<nil>")
	b.file.Networks[0].CIDR = cidr("10.1.0.12/30")
	b.file.Machines, b.Machines = b.file.Machines[2:], b.Machines[2:]
	b.gives(t, "=192.168.160.0/24 lan=10.1.0.12/30 c: 192.168.160.13 10.1.0.14/30")
}

func TestSubnetsWhoseRecordIsLostAreFoundInTheMachines(t *testing.T) {
	const layout = "=192.168.161.0/24 lan=192.168.162.0/24 a: 192.168.161.11 192.168.162.11/24"
	b := newBench([]machinefile.Network{nat("lan", "")}, on("a", "lan"))
	b.host.Claims = []Claim{{Subnet: cidr("192.168.160.0/24"), Holder: "a neighbour", Firm: true}}
	b.gives(t, layout)
	b.host.Claims = nil
	for _, b.running = range [][]string{nil, {"a"}} {
		b.Networks = nil
		b.gives(t, layout)
	}
}
