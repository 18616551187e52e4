package hypervisor

import (
	"net/netip"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/model"
)

// A NetworkSpec is a network that mctl makes, and who is on it.
type NetworkSpec struct {
	model.Network
	Owner   Owner
	Members []Member
}

// A Member is a machine's fixed place on a network.
type Member struct {
	MAC   string
	IP    netip.Addr
	Names []string
}

func (s NetworkSpec) def() (libvirtxml.Network, error) {
	owner, err := s.Owner.metadata(namespace, s.Name)
	gateway := model.Gateway(s.CIDR)
	def := libvirtxml.Network{
		Name:     s.Owner.Name(s.Name),
		Metadata: &libvirtxml.NetworkMetadata{XML: owner},
		// Spanning tree would hold each new port silent while the guest asks DHCP.
		Bridge: &libvirtxml.NetworkBridge{Name: s.Bridge, STP: "off", Delay: "0"},
		DNS:    &libvirtxml.NetworkDNS{},
		IPs:    []libvirtxml.NetworkIP{{Address: gateway.String(), Prefix: uint(s.CIDR.Bits())}},
	}
	if s.MTU != 0 { // each guest's port on the bridge gets it too
		def.MTU = &libvirtxml.NetworkMTU{Size: uint(s.MTU)}
	}
	if s.CIDR6.IsValid() { // the host's firewall may see what crosses the bridge
		def.IPv6 = "yes"
	}
	if s.Mode == model.ModePrivate { // only a bridge
		def.DNS, def.IPs = nil, nil
		return def, err
	}
	if s.Mode != model.ModeIsolated {
		def.Forward = &libvirtxml.NetworkForward{Mode: string(s.Mode)}
	}
	if s.Domain != "" {
		def.Domain = &libvirtxml.NetworkDomain{Name: s.Domain}
		if s.LocalOnly {
			def.Domain.LocalOnly = "yes"
		}
	}
	dhcp := &libvirtxml.NetworkDHCP{Ranges: []libvirtxml.NetworkDHCPRange{{Start: gateway.Next().String(), End: model.Broadcast(s.CIDR).Prev().String()}}}
	if s.DHCP {
		def.IPs[0].DHCP = dhcp
	}
	for _, m := range s.Members {
		dhcp.Hosts = append(dhcp.Hosts, libvirtxml.NetworkDHCPHost{MAC: m.MAC, IP: m.IP.String()})
		record := libvirtxml.NetworkDNSHost{IP: m.IP.String()}
		for _, name := range m.Names {
			record.Hostnames = append(record.Hostnames, libvirtxml.NetworkDNSHostHostname{Hostname: name})
		}
		if len(m.Names) > 0 {
			def.DNS.Host = append(def.DNS.Host, record)
		}
	}
	return def, err
}

// An entry is a network's DHCP reservation or DNS record, as XML.
type entry struct {
	section libvirt.NetworkUpdateSection
	xml     string
}

func entriesOf(def libvirtxml.Network) ([]entry, error) {
	var entries []entry
	if len(def.IPs) > 0 && def.IPs[0].DHCP != nil {
		for _, host := range def.IPs[0].DHCP.Hosts {
			text, err := host.Marshal()
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry{libvirt.NetworkSectionIPDhcpHost, text})
		}
	}
	if def.DNS != nil {
		for _, host := range def.DNS.Host {
			text, err := host.Marshal()
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry{libvirt.NetworkSectionDNSHost, text})
		}
	}
	return entries, nil
}

// updateMembers brings a running network's entries in line with want's, both
// live and in its stored definition.
func updateMembers(l *libvirt.Libvirt, handle libvirt.Network, want libvirtxml.Network) error {
	wanted, err := entriesOf(want)
	if err != nil {
		return err
	}
	for view, scope := range map[libvirt.NetworkXMLFlags]libvirt.NetworkUpdateFlags{
		0: libvirt.NetworkUpdateAffectLive, libvirt.NetworkXMLInactive: libvirt.NetworkUpdateAffectConfig,
	} {
		def, err := networkDef(l, handle, view)
		if err != nil {
			return err
		}
		present, err := entriesOf(def)
		if err != nil {
			return err
		}
		apply := func(command libvirt.NetworkUpdateCommand, entries, except []entry) error {
			for _, e := range entries {
				if !slices.Contains(except, e) {
					if err := l.NetworkUpdateCompat(handle, command, e.section, -1, e.xml, scope); err != nil {
						return err
					}
				}
			}
			return nil
		}
		if err := apply(libvirt.NetworkUpdateCommandDelete, present, wanted); err != nil {
			return err
		}
		if err := apply(libvirt.NetworkUpdateCommandAddLast, wanted, present); err != nil {
			return err
		}
	}
	return nil
}
