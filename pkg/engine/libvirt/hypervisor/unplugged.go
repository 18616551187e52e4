package hypervisor

import (
	"context"

	"mctl/pkg/model"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
)

// Unplugged returns the libvirt networks that a domain has lost: those that no
// longer exist, and those that were stopped under it. Starting a network again
// does not bring a running guest back onto it.
func (h *Hypervisor) Unplugged(ctx context.Context, id string) ([]string, error) {
	return askDomain(ctx, h, id, "asking for its networks", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (lost []string, _ error) {
		def, err := definitionOf(l, handle)
		if err != nil || def.Devices == nil {
			return nil, unless(err, libvirt.ErrNoDomain)
		}
		for _, nic := range def.Devices.Interfaces {
			if nic.Source == nil || nic.Source.Network == nil {
				continue
			}
			network, err := l.NetworkLookupByName(nic.Source.Network.Network)
			// Only a running domain has a port, and a network that stops forgets them.
			if port, none := uuid.Parse(nic.Source.Network.PortID); err == nil && none == nil {
				_, err = l.NetworkPortLookupByUUID(network, libvirt.UUID(port))
			}
			if is(err, libvirt.ErrNoNetwork, libvirt.ErrNoNetworkPort, libvirt.ErrOperationInvalid) {
				lost = append(lost, nic.Source.Network.Network)
			} else if err != nil {
				return nil, err
			}
		}
		return lost, nil
	})
}
