package ui

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
)

// heartbeatInterval is the longest silence. A CI job's reader sees that mctl is
// alive, and a CI service does not end the job for lack of output.
const heartbeatInterval = 30 * time.Second

// heartbeat adds a notice to a renderer's events whenever none has come for a while.
type heartbeat struct {
	renderer
	started, lastEvent time.Time
	steps              []string          // that are running
	stages             map[string]string // of the machines that have not ended the phase
}

func newHeartbeat(r renderer, now time.Time) *heartbeat {
	return &heartbeat{renderer: r, started: now, lastEvent: now, stages: map[string]string{}}
}

func (h *heartbeat) show(e event.Event, now time.Time) {
	switch e.Kind {
	case event.Phase:
		clear(h.stages)
		for _, machine := range e.Machines {
			h.stages[machine] = ""
		}
	case event.Stage:
		h.stages[e.Machine] = e.Name
	case event.Done, event.Failed:
		delete(h.stages, e.Machine)
	case event.Step:
		h.steps = append(h.steps, e.Name)
	case event.StepDone, event.StepFailed:
		h.steps = slices.DeleteFunc(h.steps, func(step string) bool { return step == e.Name })
	}
	h.lastEvent = now
	h.renderer.show(e, now)
}

func (*heartbeat) animated() bool { return true }

func (h *heartbeat) frame(now time.Time) {
	if now.Sub(h.lastEvent) >= heartbeatInterval {
		message := "still working after " + duration(now.Sub(h.started)) + suffix(h.waitingFor())
		h.show(event.Event{Kind: event.Notice, Message: message}, now)
	}
}

func (h *heartbeat) waitingFor() string {
	if len(h.steps) > 0 {
		return "step " + strings.Join(h.steps, ", ")
	}
	if len(h.stages) > maxNames {
		return fmt.Sprintf("%d machines", len(h.stages))
	}
	machines := slices.Sorted(maps.Keys(h.stages))
	for i, machine := range machines {
		if stage := h.stages[machine]; stage != "" {
			machines[i] += " (" + stage + ")"
		}
	}
	return strings.Join(machines, ", ")
}
