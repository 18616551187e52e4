package network

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"mctl/pkg/model"
)

const (
	dhcpServerPort, dhcpClientPort = 67, 68
	// A member's lease outlasts a suspend, a checkpoint and a switch that has ended.
	memberLease, strangerLease = 365 * 24 * time.Hour, time.Hour
)

// A lease is that of a MAC which is no member's, such as a container's in a guest.
type lease struct {
	holder mac
	ends   time.Time
}

func (g *gateway) answerDHCP(message []byte) {
	settings := g.settings.Load()
	request, err := dhcpv4.FromBytes(message)
	if err != nil || !settings.DHCP || request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != len(mac{}) {
		return
	}
	kind := request.MessageType()
	if server := request.ServerIdentifier(); (kind != dhcpv4.MessageTypeDiscover && kind != dhcpv4.MessageTypeRequest) || (server != nil && !server.Equal(g.ip.AsSlice())) {
		return
	}
	client := mac(request.ClientHWAddr)
	wanted, named := netip.AddrFromSlice(request.RequestedIPAddress().To4())
	if !named {
		wanted, _ = netip.AddrFromSlice(request.ClientIPAddr.To4())
	}
	ip, term := g.leaseFor(settings, client, wanted)
	options := []dhcpv4.Modifier{dhcpv4.WithOption(dhcpv4.OptServerIdentifier(g.ip.AsSlice()))}
	switch {
	case !ip.IsValid():
		return
	case kind == dhcpv4.MessageTypeDiscover:
		options = append(options, settings.offer(dhcpv4.MessageTypeOffer, ip, term)...)
	case wanted == ip:
		options = append(options, settings.offer(dhcpv4.MessageTypeAck, ip, term)...)
		g.learn(ip, client)
	default:
		options, ip = append(options, dhcpv4.WithMessageType(dhcpv4.MessageTypeNak)), netip.Addr{}
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, options...)
	if err != nil {
		return
	}
	if !ip.IsValid() || request.IsBroadcast() {
		client, ip = broadcast(), addressOf(header.IPv4Broadcast)
	}
	g.sendFrame(client, header.IPv4ProtocolNumber, udpPacket(netip.AddrPortFrom(g.ip, dhcpServerPort), netip.AddrPortFrom(ip, dhcpClientPort), reply.ToBytes()))
}

// offer returns what the DHCP server of a libvirt network tells a guest.
func (c *Gateway) offer(kind dhcpv4.MessageType, ip netip.Addr, term time.Duration) []dhcpv4.Modifier {
	own := net.IP(model.Gateway(c.Subnet).AsSlice())
	options := []dhcpv4.Modifier{
		dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(ip.AsSlice()), dhcpv4.WithLeaseTime(uint32(term.Seconds())), dhcpv4.WithDNS(own),
		dhcpv4.WithNetmask(net.CIDRMask(c.Subnet.Bits(), 32)), dhcpv4.WithOption(dhcpv4.OptBroadcastAddress(model.Broadcast(c.Subnet).AsSlice())),
	}
	if c.WayOut {
		options = append(options, dhcpv4.WithRouter(own))
	}
	if c.Domain != "" {
		options = append(options, dhcpv4.WithOption(dhcpv4.OptDomainName(c.Domain)))
	}
	return options
}

// leaseFor returns a client's address, or zero if none is left. A stranger gets the one that it has or wants,
// which it may have from before a restart of the switch, or else the highest that is free.
func (g *gateway) leaseFor(settings *Gateway, client mac, wanted netip.Addr) (netip.Addr, time.Duration) {
	for _, m := range settings.Members {
		if strings.EqualFold(m.MAC, net.HardwareAddr(client[:]).String()) {
			return m.IP, memberLease
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now, last := time.Now(), model.Broadcast(g.subnet)
	free := func(ip netip.Addr) bool {
		user, used := g.neighbours[ip]
		held, leased := g.leases[ip]
		return g.ip.Less(ip) && ip.Less(last) && !slices.ContainsFunc(settings.Members, func(m Member) bool { return m.IP == ip }) &&
			(held.holder == client || (leased && held.ends.Before(now)) || (!leased && (!used || user == client)))
	}
	ip := wanted
	for had, held := range g.leases {
		if held.holder == client && free(had) {
			ip = had
		}
	}
	if !free(ip) {
		for ip = last.Prev(); !free(ip); ip = ip.Prev() {
			if !g.ip.Less(ip) {
				return netip.Addr{}, 0
			}
		}
	}
	g.leases[ip] = lease{client, now.Add(strangerLease)}
	return ip, strangerLease
}
