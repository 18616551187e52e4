package libvirt

import (
	"context"

	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/model"
	"mctl/pkg/network"
	"mctl/pkg/plan/ipam"
)

func (l lab) relayHost(ctx context.Context, layout model.Topology, services network.HostServices) error {
	var entrance network.Entrance // on the rootless backend, the switch brings the connections
	if address := l.hv.Address(); address.Backend != hypervisor.Rootless {
		management, _ := ipam.Find(layout.Networks, model.Management)
		entrance = network.Entrance{Subnet: management.CIDR, Via: address.Jump.Command()}
	}
	return l.ports.RelayHost(ctx, services, entrance)
}

func (l lab) RemoveNetworks(ctx context.Context, keep ...model.Network) error {
	if len(keep) == 0 {
		if err := l.ports.StopHostRelay(ctx); err != nil {
			return err
		}
	}
	return l.wiring.RemoveNetworks(ctx, keep...)
}
