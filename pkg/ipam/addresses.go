package ipam

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// firstAutomatic is the host number at which automatic addresses begin, where
// the subnet is large enough. The ones below are left for people.
const firstAutomatic = 11

// A slot is an address on a network.
type slot struct {
	network string
	ip      netip.Addr
}

// An addressBook says which machine has which address.
type addressBook struct {
	lab, seed string // what MACs are made from, on the networks of others and on the lab's own
	networks  []state.Network
	holders   map[slot]string // of machines that exist
	declared  map[slot]string // in the file, whether or not the machine exists
}

// planMachines gives each machine that is to be rewired its NICs.
func planMachines(r Request, networks []state.Network, host Host) ([]state.Machine, error) {
	book := addressBook{host.LabID, cmp.Or(r.MACSeed, host.LabID), networks, map[slot]string{}, map[slot]string{}}
	for _, config := range r.File.Machines {
		for _, nic := range config.NICs {
			book.declared[slot{nic.Network, nic.IP}] = config.Name
		}
	}
	for _, m := range r.Machines {
		book.holders[slot{state.Management, m.IP}] = m.Name
		config, _ := r.File.Machine(m.Name)
		for network, ip := range m.Addresses() {
			// A machine that is being rewired keeps only its automatic addresses.
			automatic := slices.ContainsFunc(config.NICs, func(nic machinefile.NIC) bool { return nic.Network == network && !nic.IP.IsValid() })
			if automatic || !r.rewired(m.Name) {
				book.holders[slot{network, ip}] = m.Name
			}
		}
	}

	machines := slices.Clone(r.Machines)
	var problems []error
	for i := range machines {
		m := &machines[i]
		if !r.rewired(m.Name) {
			continue
		}
		config, _ := r.File.Machine(m.Name)
		had := m.Addresses()
		had[state.Management] = m.IP
		m.NICs = nil
		for _, wanted := range append(slices.Clone(config.NICs), machinefile.NIC{Network: state.Management, Configure: true}) {
			nic, err := book.assign(m.Name, wanted, had[wanted.Network])
			switch {
			case err != nil:
				problems = append(problems, fmt.Errorf("%s: %s: %w", m.Name, describe(wanted.Network), err))
			case wanted.Network == state.Management:
				host.manage(m, nic, book.seed)
			default:
				m.NICs = append(m.NICs, nic)
			}
		}
		if len(config.NICs) > host.MaxNetworks {
			problems = append(problems, fmt.Errorf("%s: it is on %d networks, and a machine can be on %d", m.Name, len(config.NICs), host.MaxNetworks))
		}
	}
	return machines, errors.Join(problems...)
}

// manage gives a machine its first NIC, and its NIC on the management network.
func (h Host) manage(m *state.Machine, nic state.NIC, seed string) {
	if !h.PrivateIP.IsValid() {
		m.MAC, m.IP = nic.MAC, nic.Address.Addr()
		return
	}
	m.MAC, m.IP = MAC(seed, "user mode", m.Name), h.PrivateIP
	if !h.Isolated {
		// Last, so that the declared NICs have the same names as on other hosts.
		m.NICs, m.IP = append(m.NICs, nic), nic.Address.Addr()
	}
}

func (b addressBook) assign(machine string, wanted machinefile.NIC, had netip.Addr) (state.NIC, error) {
	network, _ := Find(b.networks, wanted.Network)
	nic := state.NIC{Network: wanted.Network, MAC: wanted.MAC, Configure: wanted.Configure}
	ip, subnet := wanted.IP, network.CIDR
	if !subnet.IsValid() && ip.IsValid() {
		subnet = netip.PrefixFrom(ip, 24).Masked()
	}
	holder, held := b.holders[slot{wanted.Network, ip}]
	switch {
	case ip.IsValid() && !subnet.Contains(ip):
		return nic, fmt.Errorf("%s is outside its subnet %s", ip, subnet)
	case ip.IsValid() && held && holder != machine:
		return nic, fmt.Errorf("%s belongs to %s: choose another, or destroy that machine", ip, holder)
	case ip.IsValid():
	case !network.Mode.Managed(): // someone else's DHCP server decides
	case model.Gateway(subnet).Less(had) && had.Less(model.Broadcast(subnet)):
		ip = had
	default:
		if ip = b.free(network); !ip.IsValid() {
			return nic, fmt.Errorf("%s has no address left: give it a larger cidr", subnet)
		}
	}
	// Leases and neighbour entries outlive a machine, so a MAC goes with its
	// address: whoever has the address next is then no stranger to them.
	key := "machine " + machine
	if ip.IsValid() {
		key, nic.Address = ip.String(), netip.PrefixFrom(ip, subnet.Bits())
		b.holders[slot{wanted.Network, ip}] = machine
	}
	if nic.MAC == "" && network.Mode.Managed() {
		nic.MAC = MAC(b.seed, wanted.Network, key)
	} else if nic.MAC == "" {
		nic.MAC = MAC(b.lab, wanted.Network, key)
	}
	return nic, nil
}

func (b addressBook) free(network state.Network) netip.Addr {
	last := model.Broadcast(network.CIDR)
	preferred := network.CIDR.Addr()
	for range firstAutomatic {
		preferred = preferred.Next()
	}
	for _, from := range []netip.Addr{preferred, model.Gateway(network.CIDR).Next()} {
		for ip := from; ip.Less(last); ip = ip.Next() {
			if p := (slot{network.Name, ip}); b.holders[p] == "" && b.declared[p] == "" {
				return ip
			}
		}
	}
	return netip.Addr{}
}

// MAC returns a locally administered unicast MAC. It uses more bits than
// QEMU's usual 52:54:00 prefix leaves, which a thousand machines would exhaust
// by the birthday bound.
func MAC(lab, network, key string) string {
	sum := sha256.Sum256([]byte(lab + "\n" + network + "\n" + key))
	return net.HardwareAddr(append([]byte{0x52}, sum[:5]...)).String()
}
