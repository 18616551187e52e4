package network

import (
	"encoding/binary"
	"slices"

	"mctl/pkg/fault"
)

// The numbers of EtherTypes, of IP's protocols, and of the ICMPv6 messages that stand in for ARP.
const (
	etherIPv4, etherIPv6, etherVLAN          = 0x0800, 0x86dd, 0x8100
	ipTCP, ipUDP, ipICMPv6, ipFragmentHeader = 6, 17, 58, 44
	neighborSolicitation, neighborAdvert     = 135, 136
)

// isDropped reports whether a frame has an IP packet that one of the drops selects.
func isDropped(frame []byte, drops []fault.Drop) bool {
	if len(drops) == 0 {
		return false
	}
	protocol, payload, isIP := transportOf(frame)
	if !isIP || (protocol == ipICMPv6 && len(payload) > 0 && (payload[0] == neighborSolicitation || payload[0] == neighborAdvert)) {
		return false
	}
	hasPorts := (protocol == ipTCP || protocol == ipUDP) && len(payload) >= 4
	return slices.ContainsFunc(drops, func(d fault.Drop) bool {
		return d == fault.Drop{} || (hasPorts &&
			(d == fault.Drop{SourcePort: binary.BigEndian.Uint16(payload)} || d == fault.Drop{DestinationPort: binary.BigEndian.Uint16(payload[2:])}))
	})
}

// transportOf returns what follows a frame's IP header. That is nothing for a fragment other than the first.
func transportOf(frame []byte) (protocol byte, payload []byte, isIP bool) {
	etherType, packet := binary.BigEndian.Uint16(frame[ethernetHeader-2:]), frame[ethernetHeader:]
	if etherType == etherVLAN && len(packet) >= 4 {
		etherType, packet = binary.BigEndian.Uint16(packet[2:]), packet[4:]
	}
	var header, fragmentOffset int
	switch {
	case etherType == etherIPv4 && len(packet) >= 20:
		protocol, header, fragmentOffset = packet[9], 4*int(packet[0]&0x0f), int(binary.BigEndian.Uint16(packet[6:])&0x1fff)
	case etherType == etherIPv6 && len(packet) >= 48 && packet[6] == ipFragmentHeader:
		protocol, header, fragmentOffset = packet[40], 48, int(binary.BigEndian.Uint16(packet[42:])>>3)
	case etherType == etherIPv6 && len(packet) >= 40:
		protocol, header = packet[6], 40
	default:
		return 0, nil, false
	}
	if fragmentOffset > 0 || header > len(packet) {
		return protocol, nil, true
	}
	return protocol, packet[header:], true
}
