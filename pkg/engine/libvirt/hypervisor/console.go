package hypervisor

import (
	"context"
	"io"
	"math"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
)

// Console joins in and out to a running domain's serial port, until the domain
// stops or ctx ends. It is the one call without a deadline, and is not retried.
func (h *Hypervisor) Console(ctx context.Context, id string, in io.Reader, out io.Writer) error {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return err
	}
	return h.rpc.try(ctx, math.MaxInt64, func(l *libvirt.Libvirt) error {
		handle, err := l.DomainLookupByUUID(libvirt.UUID(parsed))
		if err != nil {
			return err
		}
		return l.DomainOpenConsoleBidirectional(handle, nil, in, out, 0)
	})
}
