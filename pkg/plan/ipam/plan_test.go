package ipam

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

func ip(text string) netip.Addr {
	address, _ := netip.ParseAddr(text)
	return address
}

func cidr(text string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}

func nat(name, subnet string) machinefile.Network {
	return machinefile.Network{Name: name, Mode: model.ModeNAT, CIDR: cidr(subnet), DHCP: true}
}

// on declares a machine with a NIC for each NETWORK or NETWORK=IP.
func on(name string, nics ...string) machinefile.Machine {
	m := machinefile.Machine{Name: name}
	for _, nic := range nics {
		network, address, _ := strings.Cut(nic, "=")
		m.NICs = append(m.NICs, machinefile.NIC{Network: network, IP: ip(address), Configure: true})
	}
	return m
}

// A bench is a lab that is planned again and again, without libvirt.
type bench struct {
	Layout
	file     machinefile.Lab
	host     Host
	running  []string
	warnings []string
}

func newBench(networks []machinefile.Network, machines ...machinefile.Machine) *bench {
	return &bench{file: machinefile.Lab{Networks: networks, Machines: machines}}
}

// up plans the start of every machine in the file.
func (b *bench) up() error {
	r := Request{
		File: &b.file, Layout: Layout{b.Networks, slices.Clone(b.Machines)}, Starting: machinefile.Names(b.file.Machines),
		States: map[string]model.State{}, Emit: func(e event.Event) { b.warnings = append(b.warnings, e.Message) },
	}
	for _, name := range r.Starting {
		if b.machine(name).Name == "" {
			r.Machines = append(r.Machines, state.Machine{Spec: model.Spec{Name: name}})
		}
	}
	for _, name := range b.running {
		r.States[name] = model.Running
	}
	b.host.LabID, b.host.MaxNetworks = "lab", 10
	layout, _, err := Plan(r, b.host)
	if err == nil {
		b.Layout = layout
	}
	return err
}

func (b *bench) machine(name string) state.Machine {
	if i := slices.IndexFunc(b.Machines, func(m state.Machine) bool { return m.Name == name }); i >= 0 {
		return b.Machines[i]
	}
	return state.Machine{}
}

// gives plans, and compares the subnets and each machine's addresses.
func (b *bench) gives(t *testing.T, want string) {
	t.Helper()
	if err := b.up(); err != nil {
		t.Fatal(err)
	}
	var words []string
	for _, n := range b.Networks {
		words = append(words, n.Name+"="+n.CIDR.String())
	}
	for _, m := range b.Machines {
		words = append(words, m.Name+":", m.IP.String())
		for _, nic := range m.NICs {
			words = append(words, nic.Address.String())
		}
	}
	if got := strings.Join(words, " "); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func says(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

// sound fails unless every address and MAC is usable and its machine's alone.
func (b *bench) sound(t rapid.TB) {
	seen := map[string]string{}
	for _, config := range b.file.Machines {
		for _, nic := range config.NICs {
			seen[nic.IP.String()] = config.Name
		}
	}
	for _, m := range b.Machines {
		for _, nic := range append(slices.Clone(m.NICs), model.NIC{MAC: m.MAC, Address: netip.PrefixFrom(m.IP, b.Networks[0].CIDR.Bits())}) {
			network, _ := Find(b.Networks, nic.Network)
			address, subnet := nic.Address.Addr(), network.CIDR
			if nic.Address.Masked() != subnet || !subnet.Addr().Next().Less(address) || !subnet.Contains(address.Next()) {
				t.Fatalf("%s has %s on %s", m.Name, nic.Address, subnet)
			}
			if mac, err := net.ParseMAC(nic.MAC); err != nil || mac[0]&3 != 2 || seen[nic.MAC] != "" {
				t.Fatalf("%s has the MAC %q, as has %q", m.Name, nic.MAC, seen[nic.MAC])
			}
			if holder := seen[address.String()]; holder != "" && holder != m.Name {
				t.Fatalf("%s has %s, which belongs to %s", m.Name, address, holder)
			}
			seen[nic.MAC], seen[address.String()] = m.Name, m.Name
		}
	}
}

func TestAddressesAreSoundAndStayWhileMachinesComeAndGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := newBench([]machinefile.Network{nat("auto", ""), nat("tight", "10.1.0.16/28")})
		for i, host := range rapid.SliceOfNDistinct(rapid.IntRange(18, 30), 1, 6, rapid.ID).Draw(t, "hosts") {
			b.file.Machines = append(b.file.Machines, on(fmt.Sprint("fixed", i), fmt.Sprint("tight=10.1.0.", host), "auto"))
		}
		for round := range 7 { // which can fill the tight subnet
			nics := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"auto", "tight"}), 0, 2, rapid.ID).Draw(t, "nics")
			b.file.Machines = slices.Insert(b.file.Machines, rapid.IntRange(0, len(b.file.Machines)).Draw(t, "place"), on(fmt.Sprint("m", round), nics...))
			before := slices.Clone(b.Machines)
			if err := b.up(); err != nil {
				t.Fatal(err)
			}
			b.sound(t)
			for _, old := range before {
				if now := b.machine(old.Name); !reflect.DeepEqual(now, old) {
					t.Fatalf("%+v became %+v", old, now)
				}
			}
			b.running = nil
			for _, m := range slices.Clone(b.Machines) {
				switch rapid.SampledFrom([]string{"halt", "run", "halt", "run", "destroy", "remove"}).Draw(t, m.Name) {
				case "run":
					b.running = append(b.running, m.Name)
				case "remove":
					b.file.Machines = slices.DeleteFunc(b.file.Machines, func(c machinefile.Machine) bool { return c.Name == m.Name })
					fallthrough
				case "destroy":
					b.Machines = slices.DeleteFunc(b.Machines, func(r state.Machine) bool { return r.Name == m.Name })
				}
			}
		}
	})
}

func TestTheManagementSubnetFitsTheLab(t *testing.T) {
	for count, bits := range map[int]int{244: 24, 245: 23, 1000: 22} {
		b := newBench(nil)
		for i := range count {
			b.file.Machines = append(b.file.Machines, on(fmt.Sprint("m", i)))
		}
		if err := b.up(); err != nil || b.Networks[0].CIDR.Bits() != bits {
			t.Fatalf("%d machines got %v, %v", count, b.Networks, err)
		}
		b.sound(t)
	}
}

func TestARecreatedMachineGetsItsAddressAndMACAgain(t *testing.T) {
	b := newBench([]machinefile.Network{nat("lan", "")}, on("a", "lan"), on("b", "lan"))
	b.gives(t, "=192.168.160.0/24 lan=192.168.161.0/24 a: 192.168.160.11 192.168.161.11/24 b: 192.168.160.12 192.168.161.12/24")
	old := b.machine("a")
	b.Machines = b.Machines[1:]
	if err := b.up(); err != nil || !reflect.DeepEqual(b.machine("a"), old) {
		t.Errorf("%+v became %+v, %v", old, b.machine("a"), err)
	}
}

func TestAllAddressProblemsAreToldAtOnce(t *testing.T) {
	b := newBench([]machinefile.Network{nat("tiny", "10.1.0.0/30")}, on("a", "tiny"))
	b.gives(t, "=192.168.160.0/24 tiny=10.1.0.0/30 a: 192.168.160.11 10.1.0.2/30")
	b.file.Machines = append(b.file.Machines, on("b", "tiny"), on("c", "tiny=10.1.0.2"), on("d", "tiny=10.2.0.2"))
	says(t, b.up(), "b: network tiny: 10.1.0.0/30 has no address left", "c: network tiny: 10.1.0.2 belongs to a", "d: network tiny: 10.2.0.2 is outside its subnet 10.1.0.0/30")
}

func TestStoppedMachinesCanSwapAddresses(t *testing.T) {
	b := newBench([]machinefile.Network{nat("lan", "10.1.0.0/24")}, on("a", "lan=10.1.0.5"), on("b", "lan=10.1.0.6"))
	says(t, b.up(), "<nil>")
	b.file.Machines = []machinefile.Machine{on("a", "lan=10.1.0.6"), on("b", "lan=10.1.0.5")}
	b.gives(t, "=192.168.160.0/24 lan=10.1.0.0/24 a: 192.168.160.11 10.1.0.6/24 b: 192.168.160.12 10.1.0.5/24")
}

func TestAnAutomaticSubnetAvoidsAllClaimsAndADeclaredOneOnlyFirmOnes(t *testing.T) {
	b := newBench([]machinefile.Network{nat("auto", ""), nat("lan", "192.168.162.0/24"), nat("vpn", "10.9.0.0/24")})
	b.host.Claims = []Claim{{Subnet: cidr("10.0.0.0/8")}, {Subnet: cidr("192.168.160.0/23")}}
	b.gives(t, "=192.168.163.0/24 auto=192.168.164.0/24 lan=192.168.162.0/24 vpn=10.9.0.0/24")
}

func TestAllNetworkProblemsAreToldAtOnceWithTheirHolders(t *testing.T) {
	b := newBench([]machinefile.Network{
		nat("lan", "10.1.0.0/25"),
		{Name: "named", Mode: model.ModeNAT, Bridge: "docker0"},
		{Name: "wire", Mode: model.ModeBridge, Bridge: "br9"},
		{Name: "gone", Mode: model.ModeExternal, External: "nowhere"},
	})
	b.host = Host{
		Claims:  []Claim{{Subnet: cidr("10.1.0.0/24"), Holder: "the office", Firm: true}},
		Bridges: map[string]string{"docker0": "Docker"}, External: map[string]External{"nowhere": {Err: errors.New("there is none")}},
	}
	says(t, b.up(), "network lan: 10.1.0.0/25 overlaps the office (10.1.0.0/24)", "network named: the bridge name docker0 is taken by Docker",
		"network wire: the host has no bridge br9", "network gone: there is none")
}

func TestAnExternalNetworkLendsItsSubnetAndGivesOutItsOwnAddresses(t *testing.T) {
	b := newBench([]machinefile.Network{{Name: "office", Mode: model.ModeExternal, External: "default"}}, on("a", "office=10.5.1.9"), on("b", "office"))
	b.host.External = map[string]External{"default": {Subnet: cidr("10.5.0.0/16")}}
	b.gives(t, "=192.168.160.0/24 office=10.5.0.0/16 a: 192.168.160.11 10.5.1.9/16 b: 192.168.160.12 invalid Prefix")
}

func TestAnEditOfANetworkInUseWaitsUntilItsMachinesStop(t *testing.T) {
	const before = "=192.168.160.0/24 lan=10.1.0.0/24 a: 192.168.160.11 10.1.0.11/24"
	b := newBench([]machinefile.Network{nat("lan", "10.1.0.0/24")}, on("a", "lan"))
	b.gives(t, before)
	b.running = []string{"a"}
	b.gives(t, before)
	b.file.Networks[0].CIDR = cidr("10.2.0.0/24")
	b.gives(t, before)
	if len(b.warnings) != 1 || !strings.HasPrefix(b.warnings[0], "network lan was edited") {
		t.Errorf("got %q", b.warnings)
	}
	b.running = nil
	b.gives(t, "=192.168.160.0/24 lan=10.2.0.0/24 a: 192.168.160.11 10.2.0.11/24")
}

func TestARemovedNetworkStaysWhileAMachineRunsOnIt(t *testing.T) {
	const before = "=192.168.160.0/24 lan=192.168.161.0/24 a: 192.168.160.11 192.168.161.11/24"
	b := newBench([]machinefile.Network{nat("lan", "")}, on("a", "lan"))
	b.gives(t, before)
	b.running, b.file.Networks, b.file.Machines[0] = []string{"a"}, nil, on("a")
	b.gives(t, before)
	b.running = nil
	b.gives(t, "=192.168.160.0/24 a: 192.168.160.11")
}

func TestSeveralNICsOnOneNetworkKeepAddressesAndMACsOfTheirOwn(t *testing.T) {
	office := machinefile.Network{Name: "office", Mode: model.ModeExternal}
	b := newBench([]machinefile.Network{nat("lan", "10.1.0.0/24"), office}, on("a", "lan", "lan=10.1.0.5", "lan", "office", "office"), on("b", "lan"))
	const networks, leased = "=192.168.160.0/24 lan=10.1.0.0/24 office=invalid Prefix a: 192.168.160.11 ", " invalid Prefix invalid Prefix b: 192.168.160.12 10.1.0.13/24"
	for range 2 {
		b.gives(t, networks+"10.1.0.11/24 10.1.0.5/24 10.1.0.12/24"+leased)
	}
	a := b.machine("a")
	if is, wanted := CompareNICs(a, b.file.Machines[0]); is != wanted || a.NICs[3].MAC == a.NICs[4].MAC || a.Addresses()["lan"] != ip("10.1.0.11") {
		t.Errorf("a has %s, and wants %s: %+v", is, wanted, a)
	}
	b.file.Machines[0].NICs[2].Interface = "eth3"
	if _, wanted := CompareNICs(a, b.file.Machines[0]); wanted != "lan, lan=10.1.0.5, lan as eth3, office, office" {
		t.Errorf("a wants %s", wanted)
	}
	b.file.Machines[0].NICs[1].IP = ip("10.1.0.12")
	b.gives(t, networks+"10.1.0.11/24 10.1.0.12/24 10.1.0.14/24"+leased)
}
