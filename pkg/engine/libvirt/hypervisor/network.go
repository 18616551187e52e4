package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"mctl/pkg/engine"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// Two networks that start at the same instant both pass libvirt's own check, and the
// slower one's dnsmasq cannot bind.
var errDnsmasqCannotBind = fmt.Errorf("%w", engine.ErrSubnetTaken)

// A Network is one that libvirt knows, ours or not.
type Network struct {
	Name    string
	Active  bool
	Bridge  string
	Subnets []netip.Prefix // IPv4
	// Owner is zero unless mctl made the network. LabName is then what its lab
	// calls it.
	Owner   Owner
	LabName string
}

// Networks returns all of libvirt's networks.
func (h *Hypervisor) Networks(ctx context.Context) ([]Network, error) {
	if h.idle {
		return nil, nil
	}
	var networks []Network
	err := h.rpc.call(ctx, queryLimit, "listing networks", func(l *libvirt.Libvirt) error {
		all, _, err := l.ConnectListAllNetworks(1, 0)
		if err != nil {
			return err
		}
		networks = nil
		for _, handle := range all {
			network, err := describeNetwork(l, handle)
			if is(err, libvirt.ErrNoNetwork) {
				// libvirt has been known to say so of a network that is there.
				if _, there, again := findNetwork(l, handle.Name); again == nil && !there {
					continue
				}
			}
			if err != nil {
				return err
			}
			networks = append(networks, network)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return networks, nil
}

func findNetwork(l *libvirt.Libvirt, name string) (libvirt.Network, bool, error) {
	all, _, err := l.ConnectListAllNetworks(1, 0)
	if i := slices.IndexFunc(all, func(n libvirt.Network) bool { return n.Name == name }); i >= 0 {
		return all[i], true, nil
	}
	return libvirt.Network{}, false, err
}

func networkDef(l *libvirt.Libvirt, handle libvirt.Network, flags libvirt.NetworkXMLFlags) (def libvirtxml.Network, err error) {
	text, err := l.NetworkGetXMLDesc(handle, uint32(flags))
	if err != nil {
		return def, err
	}
	return def, def.Unmarshal(text)
}

func describeNetwork(l *libvirt.Libvirt, handle libvirt.Network) (Network, error) {
	def, err := networkDef(l, handle, 0)
	if err != nil {
		return Network{}, err
	}
	active, err := l.NetworkIsActive(handle)
	n := Network{Name: def.Name, Active: active == 1}
	if def.Bridge != nil {
		n.Bridge = def.Bridge.Name
	}
	if m, ours := networkLabel(def); ours && err == nil {
		// A running network shows a new label only in its stored definition.
		var stored libvirtxml.Network
		stored, err = networkDef(l, handle, libvirt.NetworkXMLInactive)
		if newer, found := networkLabel(stored); found {
			m = newer
		}
		n.Owner, n.LabName = m.Owner, m.Name
	}
	for _, ip := range def.IPs {
		bits := int(ip.Prefix)
		if mask := net.ParseIP(ip.Netmask).To4(); mask != nil {
			bits, _ = net.IPMask(mask).Size()
		}
		if address, err := netip.ParseAddr(ip.Address); err == nil && address.Is4() {
			if bits == 0 {
				bits, _ = net.IP(address.AsSlice()).DefaultMask().Size()
			}
			n.Subnets = append(n.Subnets, netip.PrefixFrom(address, bits).Masked())
		}
	}
	return n, err
}

func networkLabel(def libvirtxml.Network) (m metadata, found bool) {
	if def.Metadata == nil {
		return m, false
	}
	return parseMetadata(def.Metadata.XML, namespace)
}

// RelabelNetworks records that a lab has moved.
func (h *Hypervisor) RelabelNetworks(ctx context.Context, owner Owner) error {
	networks, err := h.Networks(ctx)
	for _, n := range networks {
		if n.Owner.ID == owner.ID && n.Owner != owner {
			err = errors.Join(err, h.relabelNetwork(ctx, n, owner))
		}
	}
	return err
}

// relabelNetwork defines the network again, since libvirt has no call for a
// network's metadata before 9.7. One that runs is not disturbed by that.
func (h *Hypervisor) relabelNetwork(ctx context.Context, n Network, owner Owner) error {
	label, err := owner.metadata(namespace, n.LabName)
	if err != nil {
		return err
	}
	return h.rpc.call(ctx, changeLimit, "recording the lab's new folder in network "+n.Name, func(l *libvirt.Libvirt) error {
		handle, exists, err := findNetwork(l, n.Name)
		if err != nil || !exists {
			return err
		}
		def, err := networkDef(l, handle, libvirt.NetworkXMLInactive)
		if err != nil {
			return err
		}
		def.Metadata = &libvirtxml.NetworkMetadata{XML: label}
		text, err := def.Marshal()
		if err == nil {
			_, err = l.NetworkDefineXML(text)
		}
		return err
	})
}

// EnsureNetwork makes a lab's network exist and run, and know exactly the
// spec's members. It does not change the settings of one that exists.
func (h *Hypervisor) EnsureNetwork(ctx context.Context, spec NetworkSpec) error {
	want, err := spec.def()
	if err != nil {
		return err
	}
	err = h.rpc.call(ctx, changeLimit, "setting up network "+want.Name, func(l *libvirt.Libvirt) error {
		handle, existed, err := findNetwork(l, want.Name)
		if err == nil && !existed {
			var text string
			if text, err = want.Marshal(); err == nil {
				handle, err = l.NetworkDefineXML(text)
			}
		}
		if err != nil {
			return err
		}
		if spec.Autostart {
			if err := l.NetworkSetAutostart(handle, 1); err != nil {
				return err
			}
		}
		if err := startNetwork(l, handle); err != nil {
			if !existed {
				_ = l.NetworkUndefine(handle) // so that another subnet can be tried
			}
			return err
		}
		return updateMembers(l, handle, want)
	})
	if errors.Is(err, errDnsmasqCannotBind) && h.dnsPortTaken(ctx) {
		return fmt.Errorf("setting up network %s: a DNS server on the host holds port 53 on every address, and libvirt's dnsmasq needs it on the network's: "+
			"have that server listen only on its own addresses, or use `--uri qemu:///session`", want.Name)
	}
	return err
}

func startNetwork(l *libvirt.Libvirt, handle libvirt.Network) error {
	if active, err := l.NetworkIsActive(handle); err != nil || active == 1 {
		return err
	}
	err := l.NetworkCreate(handle)
	if active, _ := l.NetworkIsActive(handle); active == 1 {
		return nil
	}
	switch {
	case err == nil:
	case strings.Contains(err.Error(), "already in use by interface"):
		return fmt.Errorf("%w: %w", engine.ErrSubnetTaken, err)
	case strings.Contains(err.Error(), "Address already in use"):
		return fmt.Errorf("%w: %w", errDnsmasqCannotBind, err)
	}
	return err
}

// RemoveNetwork removes the lab's network of that name, if it exists.
func (h *Hypervisor) RemoveNetwork(ctx context.Context, owner Owner, name string) error {
	return h.rpc.call(ctx, changeLimit, "removing network "+owner.Name(name), func(l *libvirt.Libvirt) error {
		handle, exists, err := findNetwork(l, owner.Name(name))
		if err != nil || !exists {
			return err
		}
		if network, err := describeNetwork(l, handle); err != nil || network.Owner.ID != owner.ID {
			return err
		}
		if err := unless(l.NetworkDestroy(handle), libvirt.ErrOperationInvalid); err != nil {
			return err
		}
		return l.NetworkUndefine(handle)
	})
}

// Leases returns the addresses that a network's DHCP server has given out.
func (h *Hypervisor) Leases(ctx context.Context, owner Owner, name string) ([]netip.Addr, error) {
	return ask(ctx, h, queryLimit, "listing the leases of network "+owner.Name(name), func(l *libvirt.Libvirt) (addresses []netip.Addr, _ error) {
		handle, exists, err := findNetwork(l, owner.Name(name))
		if err != nil || !exists {
			return nil, err
		}
		leases, _, err := l.NetworkGetDhcpLeases(handle, nil, 1, 0)
		for _, lease := range leases {
			if address, err := netip.ParseAddr(lease.Ipaddr); err == nil {
				addresses = append(addresses, address)
			}
		}
		return addresses, err
	})
}
