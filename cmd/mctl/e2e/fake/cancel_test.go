//go:build rig

package fake

import (
	"context"
	"errors"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
	"mctl/pkg/engine/libvirt/hypervisor"
)

// The watch on a booting machine is cancelled whenever the machine is ready, at
// times just as its connection opens. It takes the race detector to see the harm.
func TestACallMayBeCancelledAtAnyPointOfConnecting(t *testing.T) {
	t.Parallel()
	address, err := hypervisor.ParseURI(fakevirt.New(t, fakevirt.Options{}).URI)
	must(t, err)
	// The limit hovers around the time that connecting takes.
	limit := time.Millisecond
	for range 1000 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(limit, cancel)
		switch hv, err := hypervisor.Open(ctx, hypervisor.Options{Address: address}); {
		case err == nil:
			hv.Close()
			limit -= limit / 4
		case errors.Is(err, context.Canceled):
			limit += limit/16 + time.Microsecond
		default:
			t.Fatal(err)
		}
	}
}
