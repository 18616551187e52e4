package prune

import (
	"context"
	"errors"
	"time"

	"mctl/pkg/state"
)

const (
	testKilled = "its test was killed"
	timeOver   = "its --ttl is over"
)

var errInUse = errors.New("someone is using it")

// An Expired is a lab that is to go although it has its records.
type Expired struct {
	Folder, Instance string
	Record           state.Lab
	// KilledTest says that the folder may be another job's checkout by now, which the lab's files must not reach.
	KilledTest bool
	// Check fails if the lab has come into use since. It has to be called with the lab's lock held.
	Check func() error
}

func (o Orphan) state() state.Dir { return state.At(o.Path).Instance(o.Instance) }

// whyExpired says why the lab with that id, if it is in dir, is to go, or nothing.
func whyExpired(dir state.Dir, id string) string {
	record, _ := dir.Lab()
	if record.ID != id {
		return ""
	}
	if claim, abandoned := dir.ClaimIfAbandoned(); abandoned {
		claim.Release()
		return testKilled
	}
	if isOver(record) {
		return timeOver
	}
	return ""
}

func isOver(record state.Lab) bool {
	return !record.Expires.IsZero() && time.Now().After(record.Expires)
}

func (p Pruner) removeExpired(ctx context.Context, o Orphan) error {
	claim, killed := o.state().ClaimIfAbandoned()
	if killed {
		defer claim.Release()
	}
	record, err := o.state().Lab()
	if err != nil {
		return err
	}
	check := func() error {
		if now, _ := o.state().Lab(); now.ID != o.ID || (!killed && !isOver(now)) {
			return errInUse
		}
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	err = p.Destroy(ctx, Expired{Folder: o.Path, Instance: o.Instance, Record: record, KilledTest: killed, Check: check})
	switch {
	case errors.As(err, new(*state.LockedError)):
		return errInUse
	case err == nil && killed:
		return claim.Remove()
	}
	return err
}

// Reclaim takes an expired lab out of prune's reach, since an up shows that somebody wants it. It returns
// why the lab had expired, if it had. The caller saves the record.
func Reclaim(dir state.Dir, record *state.Lab) (why string, err error) {
	if isOver(*record) {
		record.Expires, why = time.Time{}, timeOver
	}
	if claim, abandoned := dir.ClaimIfAbandoned(); abandoned {
		return testKilled, claim.Keep()
	}
	return why, nil
}
