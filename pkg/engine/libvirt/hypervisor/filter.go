package hypervisor

import (
	"cmp"
	"context"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/model"
	"mctl/pkg/usage"
)

// A machine's packet filter has the name of its domain. Once it has one, that stays until the lab goes, even
// without rules: a snapshot or a suspend may have saved NICs that name it.

// CutOff drops all frames between a machine and these peers, and what the partial cuts select.
func (h *Hypervisor) CutOff(ctx context.Context, owner Owner, m model.Spec, peers []model.Spec, partial []PartialCut) error {
	name := owner.Name(m.Name)
	filter := libvirtxml.NWFilter{Name: name, UUID: uuid.NewSHA1(uuid.Nil, []byte(name)).String(), Chain: "root"}
	drop := func(in, out libvirtxml.NWFilterRule) {
		in.Action, in.Direction, out.Action, out.Direction = "drop", "in", "drop", "out"
		filter.Entries = append(filter.Entries, libvirtxml.NWFilterEntry{Rule: &in}, libvirtxml.NWFilterEntry{Rule: &out})
	}
	for _, peer := range peers {
		macs, addresses := []string{peer.MAC}, []string{peer.IP.String()}
		for _, nic := range peer.NICs {
			macs = append(macs, nic.MAC)
			if nic.IP().IsValid() {
				addresses = append(addresses, nic.IP().String())
			}
			if nic.Address6.IsValid() {
				field := libvirtxml.NWFilterField{Str: nic.IP6().String()}
				drop(libvirtxml.NWFilterRule{IPv6: &libvirtxml.NWFilterRuleIPv6{SrcIPAddr: field}}, libvirtxml.NWFilterRule{IPv6: &libvirtxml.NWFilterRuleIPv6{DstIPAddr: field}})
			}
		}
		for _, mac := range macs {
			field := libvirtxml.NWFilterField{Str: mac}
			drop(libvirtxml.NWFilterRule{MAC: &libvirtxml.NWFilterRuleMAC{NWFilterRuleCommonMAC: libvirtxml.NWFilterRuleCommonMAC{SrcMACAddr: field}}},
				libvirtxml.NWFilterRule{MAC: &libvirtxml.NWFilterRuleMAC{NWFilterRuleCommonMAC: libvirtxml.NWFilterRuleCommonMAC{DstMACAddr: field}}})
		}
		// What the host or a third guest routes has that one's MAC.
		for _, address := range addresses {
			field := libvirtxml.NWFilterField{Str: address}
			drop(libvirtxml.NWFilterRule{IP: &libvirtxml.NWFilterRuleIP{SrcIPAddr: field}}, libvirtxml.NWFilterRule{IP: &libvirtxml.NWFilterRuleIP{DstIPAddr: field}})
		}
	}
	filter.Entries = append(filter.Entries, partialRules(partial)...)
	text, err := filter.Marshal()
	if err != nil {
		return err
	}
	return h.onDomain(ctx, m.UUID, "filtering its traffic", func(l *libvirt.Libvirt, handle libvirt.Domain, now model.State) error {
		_, err := l.NwfilterLookupByName(name)
		noDriver := is(err, libvirt.ErrNoSupport, libvirt.ErrSystemError) // the latter without virtnwfilterd
		if len(filter.Entries) == 0 && (noDriver || is(err, libvirt.ErrNoNwfilter)) {
			return nil
		} else if noDriver {
			return usage.Errorf("cutting machines off needs libvirt's nwfilter driver on the hypervisor's host: %v", err)
		}
		if _, err := l.NwfilterDefineXML(text); err != nil || !now.Active() || len(filter.Entries) == 0 {
			return err
		}
		return attachFilter(l, handle, name)
	})
}

func attachFilter(l *libvirt.Libvirt, handle libvirt.Domain, name string) error {
	var live libvirtxml.Domain
	text, err := l.DomainGetXMLDesc(handle, 0)
	if err := cmp.Or(err, live.Unmarshal(text)); err != nil {
		return err
	}
	for _, nic := range live.Devices.Interfaces {
		if nic.FilterRef != nil {
			continue
		}
		nic.FilterRef = &libvirtxml.DomainInterfaceFilterRef{Filter: name}
		if text, err = nic.Marshal(); err != nil {
			return err
		}
		if err := l.DomainUpdateDeviceFlags(handle, text, libvirt.DomainDeviceModifyLive); err != nil {
			return err
		}
	}
	return nil
}

// RemoveFilters removes the packet filters of a lab whose machines are off.
func (h *Hypervisor) RemoveFilters(ctx context.Context, owner Owner) error {
	return h.rpc.call(ctx, changeLimit, "removing the lab's packet filters", func(l *libvirt.Libvirt) error {
		all, _, _ := l.ConnectListAllNwfilters(1, 0) // a daemon without that driver has none
		for _, filter := range all {
			if !strings.HasPrefix(filter.Name, owner.Name("")+"-") {
				continue
			}
			if err := unless(l.NwfilterUndefine(filter), libvirt.ErrNoNwfilter); err != nil {
				return err
			}
		}
		return nil
	})
}
