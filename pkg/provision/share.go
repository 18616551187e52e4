package provision

import (
	"cmp"
	"context"
	"errors"

	"mctl/pkg/guest"
)

// shareAfter passes on what steps have written to shared folders, also if they have failed: their logs may be there.
func (r *run) shareAfter(ctx context.Context, failure error) error {
	if ctx.Err() != nil || errors.As(failure, new(*guest.LostError)) {
		return failure
	}
	var all []string
	for _, host := range r.hosts {
		all = append(all, host.Name)
	}
	return cmp.Or(failure, r.share(ctx, all))
}

func (r *run) share(ctx context.Context, machines []string) error {
	if r.Share == nil || r.ChangesNothing() {
		return nil
	}
	return r.Share(ctx, machines)
}
