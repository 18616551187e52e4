package tasks

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"
)

// slots has one write-once outcome for each machine.
type slots struct {
	byName map[string]*slot // read-only after newSlots
	// failure is closed, and replaced, whenever a machine has failed.
	failure atomic.Pointer[chan struct{}]
}

type slot struct {
	resolved chan struct{} // closed once the outcome is set
	Outcome
}

func newSlots(names []string) *slots {
	s := &slots{byName: make(map[string]*slot, len(names))}
	s.failure.Store(new(make(chan struct{})))
	for _, name := range names {
		s.byName[name] = &slot{make(chan struct{}), Outcome{Machine: name}}
	}
	return s
}

// resolve runs work and publishes its outcome, also after a panic or runtime.Goexit. It calls
// report first, so that a machine's end is shown before the start of those that waited for it.
func (s *slots) resolve(name string, work func(started time.Time) error, report func(Outcome)) {
	own, started := s.byName[name], time.Now()
	own.Err = errors.New("internal error: ended without an outcome")
	defer func() {
		if cause := recover(); cause != nil {
			own.Err = fmt.Errorf("internal error: %v\n%s", cause, debug.Stack())
		}
		own.Elapsed = time.Since(started)
		report(own.Outcome)
		close(own.resolved)
		if own.Err != nil {
			close(*s.failure.Swap(new(make(chan struct{}))))
		}
	}()
	own.Err = work(started)
}

// wait takes no context: cancelled work resolves its slot like any other, and returning early
// would leave that work running.
func (s *slots) wait(name string) Outcome {
	<-s.byName[name].resolved
	return s.byName[name].Outcome
}

// firstFailure waits until the named machines have all passed, or until one of them has failed,
// and then returns its name.
func (s *slots) firstFailure(names []string) (name string, failed bool) {
	// No goroutine for each name: hundreds of machines may wait for hundreds.
	var failure <-chan struct{}
	for pending := names; len(pending) > 0; {
		if failure == nil {
			failure = *s.failure.Load()
			if i := slices.IndexFunc(pending, s.hasFailed); i >= 0 {
				return pending[i], true
			}
		}
		select {
		case <-failure:
			failure = nil
		case <-s.byName[pending[0]].resolved:
			if s.hasFailed(pending[0]) {
				return pending[0], true
			}
			pending = pending[1:]
		}
	}
	return "", false
}

func (s *slots) hasFailed(name string) bool {
	select {
	case <-s.byName[name].resolved:
		return s.byName[name].Err != nil
	default:
		return false
	}
}
