package fabric

import (
	"net/netip"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// solitary wires a template's machine, which is of no lab. On every backend its
// first NIC is on QEMU's user-mode network, and its others lead nowhere.
type solitary struct{ userMode }

// Solitary returns the fabric of a template's machine.
func Solitary(hv *hypervisor.Hypervisor) Fabric {
	return Fabric{Wiring: solitary{userMode{hv: hv}}}
}

// StandIn gives a template's machine MACs and addresses that no clone has. They
// are all of one length, so that none is found inside another.
func StandIn(m *state.Machine) {
	m.MAC, m.IP = macFor(hypervisor.TemplateMachine, management, ""), netip.MustParseAddr(userIP)
	for i := range m.NICs {
		nic := &m.NICs[i]
		// The range is set aside for tests, and .122 is a host's in any subnet.
		ip := netip.AddrFrom4([4]byte{198, 18, byte(100 + i), 122})
		nic.MAC = macFor(hypervisor.TemplateMachine, management, ip.String())
		if nic.Address.IsValid() {
			nic.Address = netip.PrefixFrom(ip, nic.Address.Bits())
		}
	}
}

func (solitary) Interfaces(_ []state.Network, m state.Machine) []hypervisor.Interface {
	interfaces := []hypervisor.Interface{{MAC: m.MAC, ViaHub: true}}
	for _, nic := range m.NICs {
		interfaces = append(interfaces, hypervisor.Interface{MAC: nic.MAC, Unplugged: true})
	}
	return interfaces
}
