package ui

import (
	"fmt"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/model"
)

// transferName tells the transfers of Progress events apart.
func transferName(e event.Event) string { return withMachine(e.Machine, oneLine(e.Name)) }

func transferEnded(e event.Event) bool { return e.Total > 0 && e.Done >= e.Total }

// transferAmount leaves out the total and the percentage if the total is not
// known.
func transferAmount(e event.Event) string {
	if e.Total <= 0 {
		return model.Size(e.Done).String()
	}
	return fmt.Sprintf("%s of %s (%d%%)", model.Size(e.Done), model.Size(e.Total), share(e, 100))
}

// share returns the progress of a transfer on a scale from 0 to parts.
func share(e event.Event, parts int64) int {
	return int(min(max(e.Done, 0), e.Total) * parts / e.Total)
}

// A throttle allows the first and the last Progress event of a transfer, and
// between them one for each interval.
type throttle struct {
	interval time.Duration
	latest   map[string]lastShown
}

type lastShown struct {
	at    time.Time
	ended bool
}

func newThrottle(interval time.Duration) throttle {
	return throttle{interval: interval, latest: make(map[string]lastShown)}
}

func (t throttle) allow(e event.Event, now time.Time) bool {
	name, ended := transferName(e), transferEnded(e)
	latest, seen := t.latest[name]
	if seen && ended == latest.ended && now.Sub(latest.at) < t.interval {
		return false
	}
	t.latest[name] = lastShown{now, ended}
	return true
}
