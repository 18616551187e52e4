package ipam

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"mctl/pkg/model"
	"mctl/pkg/state"
)

// assign6 returns the IPv6 address of a NIC that has its IPv4 address, or zero if it gets none.
func (b addressBook) assign6(machine string, nic model.NIC, ip netip.Addr) (netip.Prefix, error) {
	network, _ := Find(b.networks, nic.Network)
	subnet := network.CIDR6
	holder, held := b.holders[slot{nic.Network, ip}]
	switch {
	case ip.IsValid() && !subnet.Contains(ip):
		return netip.Prefix{}, fmt.Errorf("%s is not in a subnet that the network has yet: halt all of its machines first", ip)
	case ip.IsValid() && held && holder != machine:
		return netip.Prefix{}, fmt.Errorf("%s belongs to %s: choose another, or destroy that machine", ip, holder)
	case ip.IsValid():
	case !subnet.IsValid() || !network.Mode.Managed():
		return netip.Prefix{}, nil
	default:
		if ip = b.free6(network, nic.Address); !ip.IsValid() {
			return netip.Prefix{}, fmt.Errorf("%s has no address left: give it a larger cidr6", subnet)
		}
	}
	b.holders[slot{nic.Network, ip}] = machine
	return netip.PrefixFrom(ip, subnet.Bits()), nil
}

// free6 prefers the address that reads like the IPv4 one, as ::11 does like .11.
func (b addressBook) free6(network model.Network, beside netip.Prefix) netip.Addr {
	host := binary.BigEndian.Uint32(beside.Addr().AsSlice()) - binary.BigEndian.Uint32(beside.Masked().Addr().AsSlice())
	sameDigits, _ := strconv.ParseUint(fmt.Sprint(host), 16, 64)
	isFree := func(ip netip.Addr) bool {
		return b.holders[slot{network.Name, ip}]+b.declared[slot{network.Name, ip}] == ""
	}
	if ip := model.AddToIP6(network.CIDR6.Addr(), sameDigits); network.CIDR6.Contains(ip) && isFree(ip) {
		return ip
	}
	for ip := network.CIDR6.Addr().Next(); network.CIDR6.Contains(ip); ip = ip.Next() {
		if isFree(ip) {
			return ip
		}
	}
	return netip.Addr{}
}

// Address6For returns peer's IPv6 address on the first of its networks on which viewer has one too, or zero.
func Address6For(viewer, peer state.Machine) netip.Addr {
	usable := func(nic model.NIC) bool { return nic.Configure && nic.Address6.IsValid() }
	for _, nic := range peer.NICs {
		if usable(nic) && slices.ContainsFunc(viewer.NICsOn(nic.Network), usable) {
			return nic.IP6()
		}
	}
	return netip.Addr{}
}
