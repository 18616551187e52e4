package fault

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mctl/pkg/model"
)

// A Kind is a way in which machines are made to fail.
type Kind string

// The kinds of fault.
const (
	Partition Kind = "partition"
	Isolate   Kind = "isolate"
	Delay     Kind = "delay"
	Loss      Kind = "loss"
	Pause     Kind = "pause"
	Crash     Kind = "crash"
	Clock     Kind = "clock"
	SlowDisk  Kind = "slow-disk"
)

var kinds = []Kind{Partition, Isolate, Delay, Loss, Pause, Crash, Clock, SlowDisk}

// OfNetwork reports whether the fault is in the traffic between machines.
func (k Kind) OfNetwork() bool { return k == Partition || k == Isolate || k == Delay || k == Loss }

// Stops reports whether the fault keeps its machines from running.
func (k Kind) Stops() bool { return k == Pause || k == Crash }

// A Fault is one that the user has asked for. Its JSON form is a contract, and a stored format.
type Fault struct {
	// ID is unique among a lab's faults, and counts from 1.
	ID       int      `json:"id,omitempty"`
	Kind     Kind     `json:"kind"`
	Machines []string `json:"machines"`
	// Others are the other side of a partition. OneWay cuts only what Machines send to them, and Port only that port.
	Others []string      `json:"others,omitempty"`
	OneWay bool          `json:"one_way,omitempty"`
	Port   uint16        `json:"port,omitempty"`
	Delay  time.Duration `json:"delay_ns,omitempty"`
	Jitter time.Duration `json:"jitter_ns,omitempty"`
	// Percent is how many of a hundred frames are lost.
	Percent float64 `json:"percent,omitempty"`
	// Offset is how far a clock is ahead.
	Offset time.Duration `json:"offset_ns,omitempty"`
	// Rate is how much each disk reads and writes in a second.
	Rate model.Size `json:"bytes_per_second,omitempty"`
}

func (f Fault) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Kind, strings.Join(f.Machines, ","), f.Detail()))
}

// Numbered is String with the fault's id.
func (f Fault) Numbered() string { return fmt.Sprintf("fault %d: %s", f.ID, f) }

// Detail returns what there is to say beside the fault's kind and machines.
func (f Fault) Detail() string {
	switch {
	case f.Kind == Partition:
		text := "from " + strings.Join(f.Others, ",")
		if f.OneWay {
			text += ", one way"
		}
		if f.Port != 0 {
			text += fmt.Sprint(", port ", f.Port)
		}
		return text
	case f.Kind == Loss:
		return fmt.Sprintf("%g%%", f.Percent)
	case f.Jitter > 0:
		return fmt.Sprintf("%s ± %s", f.Delay, f.Jitter)
	case f.Kind == Delay:
		return f.Delay.String()
	case f.Offset > 0:
		return "+" + f.Offset.String()
	case f.Kind == Clock:
		return f.Offset.String()
	case f.Kind == SlowDisk:
		return f.Rate.String() + "/s"
	}
	return ""
}

// latest returns the newest fault of a kind that a machine has, or the zero Fault.
func latest(faults []Fault, kind Kind, machine string) Fault {
	for _, f := range slices.Backward(faults) {
		if f.Kind == kind && slices.Contains(f.Machines, machine) {
			return f
		}
	}
	return Fault{}
}

// Has reports whether a machine has a fault of that kind.
func Has(faults []Fault, kind Kind, machine string) bool {
	return latest(faults, kind, machine).Kind == kind
}

// Stopped returns the machines that the faults keep from running.
func Stopped(faults []Fault) (machines []string) {
	for _, f := range faults {
		if f.Kind.Stops() {
			machines = append(machines, without(f.Machines, machines)...)
		}
	}
	return machines
}

// ClockOffset returns how far the faults put a machine's clock ahead.
func ClockOffset(faults []Fault, machine string) time.Duration {
	return latest(faults, Clock, machine).Offset
}
