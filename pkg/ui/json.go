package ui

import (
	"encoding/json"
	"io"
	"time"

	"mctl/pkg/event"
)

// jsonProgressInterval is the least time between two lines about one transfer.
const jsonProgressInterval = 500 * time.Millisecond

// TimeLayout is how a line of JSON gives its time, in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// jsonLines writes each event as one line of JSON.
type jsonLines struct {
	static
	encoder  *json.Encoder
	progress throttle
}

type jsonEvent struct {
	Time     string       `json:"time"`
	Event    event.Kind   `json:"event"`
	Scope    string       `json:"scope,omitempty"`
	Machine  string       `json:"machine,omitempty"`
	Machines []string     `json:"machines,omitempty"`
	Name     string       `json:"name,omitempty"`
	Message  string       `json:"message,omitempty"`
	Done     int64        `json:"done,omitempty"`
	Total    int64        `json:"total,omitempty"`
	Elapsed  float64      `json:"elapsed_seconds,omitempty"`
	Timings  []jsonTiming `json:"timings,omitempty"`
}

type jsonTiming struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

func newJSONLines(w io.Writer) *jsonLines {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return &jsonLines{encoder: encoder, progress: newThrottle(jsonProgressInterval)}
}

func (j *jsonLines) show(e event.Event, now time.Time) {
	if e.Kind == event.Progress && !j.progress.allow(e, now) {
		return
	}
	line := jsonEvent{
		Time:     now.UTC().Format(TimeLayout),
		Event:    e.Kind,
		Scope:    e.Scope,
		Machine:  e.Machine,
		Machines: e.Machines,
		Name:     e.Name,
		Message:  e.Message,
		Done:     e.Done,
		Total:    e.Total,
		Elapsed:  seconds(e.Elapsed),
	}
	for _, t := range e.Timings {
		line.Timings = append(line.Timings, jsonTiming{t.Name, seconds(t.Elapsed)})
	}
	// An operation goes on even if nobody reads its output any more.
	_ = j.encoder.Encode(line)
}

func (*jsonLines) close(time.Time) {}

// seconds rounds up to a millisecond, so that a time that was set stays set.
func seconds(d time.Duration) float64 {
	return float64((d + time.Millisecond - 1).Milliseconds()) / 1000
}
