package incus

import (
	"context"
	"net"
	"net/http"
	"net/netip"

	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// StartCopy makes the copy on its source's member, where the pool can clone the disk.
func (l lab) StartCopy(ctx context.Context, source string, copied model.Spec) error {
	original := copied
	original.Name = source
	if err := l.on(ctx, original, func(ctx context.Context, i api.Instance) error {
		request := api.NewInstance{
			Settings: clone(i.Settings), Name: l.name(copied), Type: instanceType(copied.Kind),
			Source: api.Source{Type: "copy", Instance: i.Name, InstanceOnly: true},
		}
		// A copy gets whatever it is not given from its source.
		request.Config = api.Config{machineKey: copied.Name, uuidKey: copied.UUID, "boot.autostart": "false", cloudInitID: i.Config[cloudInitID]}
		removeNICs(request.Settings)
		l.e.locate(request.Name, l.member(original))
		if err := l.ifCreated(ctx, copied, l.delete); err != nil { // from an attempt that was cut off
			return err
		}
		return api.Change(ctx, l.e.api, http.MethodPost, api.At("instances").On(l.member(original)), request)
	}); err != nil {
		return err
	}
	return l.Start(ctx, copied)
}

// DialCopy connects from inside the guest, whose only address is that of its loopback interface.
func (l lab) DialCopy(ctx context.Context, copied model.Spec) (net.Conn, error) {
	copied.IP = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	return l.Dial(ctx, copied)
}

// removeNICs is for the settings of a copy, which would get a NIC that is merely left out from its source.
func removeNICs(s api.Settings) {
	for name, device := range s.Devices {
		if device["type"] == "nic" {
			s.Devices[name] = api.Device{"type": "none"}
		}
	}
}
