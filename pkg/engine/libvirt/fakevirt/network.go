package fakevirt

import (
	"net/netip"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// A network has a stored definition, a live one while it runs, or both.
type network struct {
	handle       libvirt.Network
	stored, live *libvirtxml.Network
}

// lease returns the address that is reserved for a MAC. Others get none.
func (n *network) lease(mac string) (ip netip.Addr) {
	for _, subnet := range n.live.IPs {
		if subnet.DHCP == nil {
			continue
		}
		if i := slices.IndexFunc(subnet.DHCP.Hosts, func(h libvirtxml.NetworkDHCPHost) bool { return h.MAC == mac }); i >= 0 {
			ip, _ = netip.ParseAddr(subnet.DHCP.Hosts[i].IP)
		}
	}
	return ip
}

func subnetOf(def *libvirtxml.Network) netip.Prefix {
	if len(def.IPs) == 0 {
		return netip.Prefix{}
	}
	ip, _ := netip.ParseAddr(def.IPs[0].Address)
	return netip.PrefixFrom(ip, int(def.IPs[0].Prefix)).Masked()
}

func (d *Daemon) network(name string) (*network, error) {
	if n := d.networks[name]; n != nil {
		return n, nil
	}
	return nil, refuse(libvirt.ErrNoNetwork, "Network not found: %s", name)
}

func (d *Daemon) runningNetwork(name string) (*network, error) {
	n, err := d.network(name)
	if err == nil && n.live == nil {
		err = refuse(libvirt.ErrOperationInvalid, "network '%s' is not active", name)
	}
	return n, err
}

func (d *Daemon) defineNetwork(a libvirt.NetworkDefineXMLArgs) (libvirt.Network, error) {
	def := new(libvirtxml.Network)
	if err := def.Unmarshal(a.XML); err != nil {
		return libvirt.Network{}, err
	}
	if n := d.networks[def.Name]; n != nil && def.UUID == uuid.UUID(n.handle.UUID).String() {
		n.stored = def
		return n.handle, nil
	} else if n != nil {
		return libvirt.Network{}, refuse(libvirt.ErrOperationFailed, "network '%s' already exists", def.Name)
	}
	n := &network{handle: libvirt.Network{Name: def.Name, UUID: libvirt.UUID(uuid.New())}, stored: def}
	d.networks[def.Name], def.UUID = n, uuid.UUID(n.handle.UUID).String()
	return n.handle, nil
}

func (d *Daemon) lookUpNetwork(a libvirt.NetworkLookupByNameArgs) (libvirt.Network, error) {
	n, err := d.network(a.Name)
	if err != nil {
		return libvirt.Network{}, err
	}
	return n.handle, nil
}

// listLeases has none to list, because a fake guest is given its address.
func (d *Daemon) listLeases(a libvirt.NetworkGetDhcpLeasesArgs) (libvirt.NetworkGetDhcpLeasesRet, error) {
	_, err := d.network(a.Net.Name)
	return libvirt.NetworkGetDhcpLeasesRet{}, err
}

func (d *Daemon) startNetwork(a libvirt.NetworkCreateArgs) (none, error) {
	n, err := d.network(a.Net.Name)
	if err != nil {
		return none{}, err
	}
	if n.live != nil {
		return none{}, refuse(libvirt.ErrOperationInvalid, "network is already active")
	}
	for name, other := range d.networks {
		if other.live != nil && subnetOf(other.live) == subnetOf(n.stored) {
			return none{}, refuse(libvirt.ErrInternalError, "Network is already in use by interface of %s", name)
		}
	}
	text, err := n.stored.Marshal()
	if err != nil {
		return none{}, err
	}
	n.live = new(libvirtxml.Network)
	return none{}, n.live.Unmarshal(text)
}

func (d *Daemon) stopNetwork(a libvirt.NetworkDestroyArgs) (none, error) {
	n, err := d.runningNetwork(a.Net.Name)
	if err != nil {
		return none{}, err
	}
	// Its guests stay cut off even if it is started again.
	for ip, dom := range d.leases {
		if dom.guest.network == n {
			delete(d.leases, ip)
		}
	}
	n.live = nil
	if n.stored == nil {
		delete(d.networks, a.Net.Name)
	}
	return none{}, nil
}

func (d *Daemon) undefineNetwork(a libvirt.NetworkUndefineArgs) (none, error) {
	n, err := d.network(a.Net.Name)
	if err != nil {
		return none{}, err
	}
	n.stored = nil
	if n.live == nil {
		delete(d.networks, a.Net.Name)
	}
	return none{}, nil
}

func (d *Daemon) autostartNetwork(a libvirt.NetworkSetAutostartArgs) (none, error) {
	_, err := d.network(a.Net.Name)
	return none{}, err
}

func (d *Daemon) listNetworks(none) (r libvirt.ConnectListAllNetworksRet, _ error) {
	r.Nets, r.Ret = handles(d.networks, func(n *network) libvirt.Network { return n.handle })
	return r, nil
}

func (d *Daemon) networkIsActive(a libvirt.NetworkIsActiveArgs) (int32, error) {
	n, err := d.network(a.Net.Name)
	return flag(err == nil && n.live != nil), err
}

func (d *Daemon) networkXML(a libvirt.NetworkGetXMLDescArgs) (string, error) {
	n, err := d.network(a.Net.Name)
	switch {
	case err != nil:
		return "", err
	case n.live == nil || (n.stored != nil && libvirt.NetworkXMLFlags(a.Flags)&libvirt.NetworkXMLInactive != 0):
		return n.stored.Marshal()
	}
	return n.live.Marshal()
}

func (d *Daemon) updateNetwork(a libvirt.NetworkUpdateArgs) (none, error) {
	n, err := d.network(a.Net.Name)
	if err != nil {
		return none{}, err
	}
	def := n.stored
	if a.Flags == libvirt.NetworkUpdateAffectLive {
		def = n.live
	}
	add := libvirt.NetworkUpdateCommand(a.Command) != libvirt.NetworkUpdateCommandDelete
	switch section := libvirt.NetworkUpdateSection(a.Section); {
	case def == nil:
	case section == libvirt.NetworkSectionIPDhcpHost && def.IPs[0].DHCP != nil:
		var host libvirtxml.NetworkDHCPHost
		if err := host.Unmarshal(a.XML); err != nil {
			return none{}, err
		}
		return none{}, edit(&def.IPs[0].DHCP.Hosts, host, add, func(h libvirtxml.NetworkDHCPHost) bool { return h.MAC == host.MAC || h.IP == host.IP })
	case section == libvirt.NetworkSectionDNSHost && def.DNS != nil:
		var host libvirtxml.NetworkDNSHost
		if err := host.Unmarshal(a.XML); err != nil {
			return none{}, err
		}
		return none{}, edit(&def.DNS.Host, host, add, func(h libvirtxml.NetworkDNSHost) bool {
			return h.IP == host.IP || slices.ContainsFunc(h.Hostnames, func(name libvirtxml.NetworkDNSHostHostname) bool { return slices.Contains(host.Hostnames, name) })
		})
	}
	return none{}, refuse(libvirt.ErrOperationInvalid, "network '%s' has no such section", a.Net.Name)
}

// edit adds an entry unless one clashes with it, or deletes the one that does.
func edit[Entry any](entries *[]Entry, entry Entry, add bool, clashes func(Entry) bool) error {
	switch i := slices.IndexFunc(*entries, clashes); {
	case add && i >= 0:
		return refuse(libvirt.ErrOperationInvalid, "there is an entry like %v", entry)
	case add:
		*entries = append(*entries, entry)
	case i < 0:
		return refuse(libvirt.ErrOperationInvalid, "there is no entry like %v", entry)
	default:
		*entries = slices.Delete(*entries, i, i+1)
	}
	return nil
}
