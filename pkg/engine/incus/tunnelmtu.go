package incus

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"mctl/pkg/engine/incus/api"
)

const (
	// tunnelMTU is what Incus gives a bridge with a tunnel, and tunnelOverhead how many bytes VXLAN adds to a packet.
	tunnelMTU      = 1400
	tunnelOverhead = 50
)

// checkTunnelMTU refuses an MTU that a member's tunnel may not carry. Incus would fail too, but it would leave
// the tunnel's interface behind, which keeps the network from being made again and which its API cannot remove.
// It does not tell which interface has the default route, so without incus.interface every one with an address counts.
func (e *Engine) checkTunnelMTU(ctx context.Context, mtu int, members []api.Member) error {
	if mtu <= tunnelMTU {
		return nil
	}
	networks, err := api.List[api.Network](ctx, e.api, api.At("networks"))
	if err != nil {
		return err
	}
	for _, m := range members {
		// In a cluster, only this form of the list has the host's own interfaces.
		addresses, err := api.Get[[]string](ctx, e.api, api.At("networks").On(m.Name))
		if err != nil {
			return err
		}
		for _, address := range addresses {
			name := api.NameIn(address)
			named, managed := name == e.tunnelInterface, slices.ContainsFunc(networks, func(n api.Network) bool { return n.Managed && n.Name == name })
			if !named && (e.tunnelInterface != "" || managed) {
				continue
			}
			state, err := api.Get[api.NetworkState](ctx, e.api, api.At("networks", name, "state").On(m.Name))
			switch {
			case api.IsNotFound(err): // it has gone meanwhile, as a guest's does
			case err != nil:
				return err
			case state.MTU < mtu+tunnelOverhead && (named || slices.ContainsFunc(state.Addresses, isRoutableIPv4)):
				return fmt.Errorf("for `mtu: %d`, the interface that joins the members needs an MTU of %d, and %s of %s has %d\n"+
					"  Raise that, or name another interface in incus.interface.", mtu, mtu+tunnelOverhead, name, m.Name, state.MTU)
			}
		}
	}
	return nil
}

func isRoutableIPv4(a api.Address) bool {
	ip, _ := netip.ParseAddr(a.Address)
	return ip.Is4() && ip.IsGlobalUnicast()
}
