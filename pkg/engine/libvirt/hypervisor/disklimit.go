package hypervisor

import (
	"context"

	"github.com/digitalocean/go-libvirt"

	"mctl/pkg/model"
)

// LimitDisks bounds what each disk of a domain reads and writes in a second, until its process ends. Zero lifts the limit.
func (h *Hypervisor) LimitDisks(ctx context.Context, m model.Spec, rate model.Size) error {
	limit := []libvirt.TypedParam{{Field: libvirt.DomainBlockIotuneTotalBytesSec, Value: *libvirt.NewTypedParamValueUllong(uint64(rate))}}
	return h.onDomain(ctx, m.UUID, "limiting its disks", func(l *libvirt.Libvirt, handle libvirt.Domain, now model.State) error {
		if !now.Active() {
			return nil
		}
		for _, disk := range Disks(m) {
			if err := l.DomainSetBlockIOTune(handle, disk.Device, limit, uint32(libvirt.DomainAffectLive)); err != nil {
				return err
			}
		}
		return nil
	})
}
