package hypervisor

import (
	"strconv"

	"libvirt.org/go/libvirtxml"

	"mctl/pkg/fault"
	"mctl/pkg/model"
)

// A PartialCut keeps some of a peer's packets from a machine.
type PartialCut struct {
	From model.Spec
	Drop fault.Drop
}

// Rules with a lower number come first, and those of a whole cut have libvirt's usual 500.
const neighborPriority, partialPriority = 600, 700

func partialRules(cuts []PartialCut) (entries []libvirtxml.NWFilterEntry) {
	type field = libvirtxml.NWFilterField
	add := func(action string, priority int, rule libvirtxml.NWFilterRule) {
		rule.Action, rule.Direction, rule.Priority = action, "in", priority
		entries = append(entries, libvirtxml.NWFilterEntry{Rule: &rule})
	}
	port := func(number uint16) (f field) {
		if number != 0 {
			f.Str = strconv.Itoa(int(number))
		}
		return f
	}
	if len(cuts) > 0 {
		add("accept", neighborPriority, libvirtxml.NWFilterRule{IPv6: &libvirtxml.NWFilterRuleIPv6{Protocol: field{Str: "icmpv6"}, Type: field{Str: "135"}, TypeEnd: field{Str: "136"}}})
	}
	for _, cut := range cuts {
		ports := libvirtxml.NWFilterRuleCommonPort{SrcPortStart: port(cut.Drop.SourcePort), DstPortStart: port(cut.Drop.DestinationPort)}
		protocols := []field{{Str: "tcp"}, {Str: "udp"}}
		if cut.Drop == (fault.Drop{}) {
			protocols = []field{{}}
		}
		for _, nic := range append([]model.NIC{{MAC: cut.From.MAC, Leased: cut.From.IP}}, cut.From.NICs...) {
			sender := libvirtxml.NWFilterRuleCommonMAC{SrcMACAddr: field{Str: nic.MAC}}
			for _, protocol := range protocols {
				add("drop", partialPriority, libvirtxml.NWFilterRule{IP: &libvirtxml.NWFilterRuleIP{NWFilterRuleCommonMAC: sender, Protocol: protocol, NWFilterRuleCommonPort: ports}})
				add("drop", partialPriority, libvirtxml.NWFilterRule{IPv6: &libvirtxml.NWFilterRuleIPv6{NWFilterRuleCommonMAC: sender, Protocol: protocol, NWFilterRuleCommonPort: ports}})
				if nic.IP().IsValid() { // what is routed has another's MAC
					add("drop", partialPriority, libvirtxml.NWFilterRule{IP: &libvirtxml.NWFilterRuleIP{SrcIPAddr: field{Str: nic.IP().String()}, Protocol: protocol, NWFilterRuleCommonPort: ports}})
				}
				if nic.Address6.IsValid() {
					add("drop", partialPriority, libvirtxml.NWFilterRule{IPv6: &libvirtxml.NWFilterRuleIPv6{SrcIPAddr: field{Str: nic.IP6().String()}, Protocol: protocol, NWFilterRuleCommonPort: ports}})
				}
			}
		}
	}
	return entries
}
