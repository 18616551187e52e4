package libvirt

import (
	"context"
	"fmt"
	"slices"

	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/fault"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/usage"
)

func (b bridged) checkFault(kind fault.Kind) error {
	if kind == fault.Delay || kind == fault.Loss {
		return usage.Errorf("the %s backend has no %s, which is made in the rootless backend's own switch: make the lab with `--uri qemu:///session`", b.hv.Address().Backend, kind)
	}
	return nil
}

// setFaults has libvirt's packet filter drop each side's frames at the other's NICs.
func (b bridged) setFaults(ctx context.Context, layout model.Topology, faults []fault.Fault) error {
	for _, f := range faults {
		if err := b.checkFault(f.Kind); err != nil {
			return err
		}
	}
	for _, m := range layout.Machines {
		cutOff := slices.DeleteFunc(slices.Clone(layout.Machines), func(peer model.Spec) bool {
			return peer.Name == m.Name || !fault.LinkBetween(faults, m.Name, peer.Name).Cut
		})
		var partial []hypervisor.PartialCut
		for _, peer := range layout.Machines {
			for _, drop := range fault.DropsBetween(faults, peer.Name, m.Name) {
				partial = append(partial, hypervisor.PartialCut{From: peer, Drop: drop})
			}
		}
		if err := b.hv.CutOff(ctx, b.owner, m, cutOff, partial); err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	return nil
}

// setFaults tells the lab's switch, which knows a machine by the name of its port.
func (u userMode) setFaults(ctx context.Context, layout model.Topology, faults []fault.Fault) error {
	ports := func(machines []string) (names []string) {
		for _, machine := range machines {
			names = append(names, network.Token(machine))
		}
		return names
	}
	faults = slices.Clone(faults)
	for i, f := range faults {
		faults[i].Machines, faults[i].Others = ports(f.Machines), ports(f.Others)
	}
	if err := u.hv.MakeGuestDir(u.segments()); err != nil {
		return err
	}
	if err := network.SaveFaults(u.segments(), faults); err != nil || !network.Running(u.runtime, u.switchName()) {
		return err
	}
	return u.EnsureNetworks(ctx, layout)
}
