package lab

import (
	"context"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/state"
)

// whyExpired says why a lab of this user's that is still in its folder is to go, or nothing.
func whyExpired(label engine.Label) string {
	us, dir := PlaceOf("/"), state.At(label.Path).Instance(label.Instance)
	record, _ := dir.Lab()
	if label.Client != us.Client || label.User != us.User || record.ID != label.ID {
		return ""
	}
	if claim, abandoned := dir.ClaimIfAbandoned(); abandoned {
		claim.Release()
		return "its test was killed"
	}
	if !record.Expires.IsZero() && time.Now().After(record.Expires) {
		return "its --ttl is over"
	}
	return ""
}

// remove takes an orphan away, with its records if it still has them.
func (o Orphan) remove(ctx context.Context, options Options) error {
	if o.Expired == "" {
		return o.found.remove(ctx, options.Emit)
	}
	dir := state.At(o.Path).Instance(o.Instance)
	unlock, err := dir.Lock(ctx, options.Command, nil)
	if err != nil {
		return err
	}
	defer unlock()
	if err := o.found.remove(ctx, options.Emit); err != nil {
		return err
	}
	if claim, abandoned := dir.ClaimIfAbandoned(); abandoned {
		return claim.Remove()
	}
	return dir.Forget()
}
