package ui

import (
	"slices"
	"time"

	"mctl/pkg/event"
)

// apart keeps the output of a test's legs and scenarios from mixing. It shows one scope as its events
// come, and holds those of the others until that has ended.
type apart struct {
	renderer
	scopes []*scope // the first is being shown
}

type scope struct {
	name  string
	held  []timedEvent
	ended bool
}

type timedEvent struct {
	event.Event
	at time.Time
}

func (a *apart) show(e event.Event, now time.Time) {
	if e.Kind == event.Begin {
		a.scopes = append(a.scopes, &scope{name: e.Scope})
	}
	i := slices.IndexFunc(a.scopes, func(s *scope) bool { return s.name == e.Scope })
	if i < 0 {
		a.renderer.show(e, now)
		return
	}
	s := a.scopes[i]
	s.held, s.ended = append(s.held, timedEvent{e, now}), s.ended || e.Kind == event.End
	if a.release(a.scopes[0]); !a.scopes[0].ended {
		return
	}
	// Those that are over come before the next that may take long.
	a.scopes = slices.DeleteFunc(a.scopes, func(s *scope) bool {
		if s.ended {
			a.release(s)
		}
		return s.ended
	})
	if len(a.scopes) > 0 {
		a.release(a.scopes[0])
	}
}

func (a *apart) release(s *scope) {
	for _, e := range s.held {
		a.renderer.show(e.Event, e.at)
	}
	s.held = nil
}

func (a *apart) close(now time.Time) {
	for _, s := range a.scopes {
		a.release(s)
	}
	a.renderer.close(now)
}
