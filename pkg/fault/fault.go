package fault

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"mctl/pkg/usage"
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
)

// OfNetwork reports whether the fault is in the traffic between machines.
func (k Kind) OfNetwork() bool { return k != Pause && k != Crash }

// A Fault is one that the user has asked for. Its JSON form is a contract, and a stored format.
type Fault struct {
	Kind     Kind     `json:"kind"`
	Machines []string `json:"machines"`
	// Others are the other side of a partition.
	Others []string      `json:"others,omitempty"`
	Delay  time.Duration `json:"delay_ns,omitempty"`
	Jitter time.Duration `json:"jitter_ns,omitempty"`
	// Percent is how many of a hundred frames are lost.
	Percent float64 `json:"percent,omitempty"`
}

// SetDelay reads a delay as the user has written it.
func (f *Fault) SetDelay(text string, jitter time.Duration) (err error) {
	const longest = time.Minute
	if f.Delay, err = time.ParseDuration(text); err != nil || f.Delay <= 0 || f.Delay > longest {
		return usage.Errorf("%q is no delay: give a time of up to a minute with its unit, such as 200ms", text)
	}
	if f.Jitter = jitter; jitter < 0 || jitter > f.Delay {
		return usage.Errorf("--jitter must be from zero to the delay")
	}
	return nil
}

// SetLoss reads a percentage as the user has written it.
func (f *Fault) SetLoss(text string) (err error) {
	if f.Percent, err = strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64); err != nil || math.IsNaN(f.Percent) || f.Percent <= 0 || f.Percent > 100 {
		return usage.Errorf("%q is no loss: give a percentage above 0 and up to 100, such as 10%%", text)
	}
	return nil
}

func (f Fault) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Kind, strings.Join(f.Machines, ","), f.Detail()))
}

// Detail returns what there is to say beside the fault's kind and machines.
func (f Fault) Detail() string {
	switch {
	case f.Kind == Partition:
		return "from " + strings.Join(f.Others, ",")
	case f.Kind == Loss:
		return fmt.Sprintf("%g%%", f.Percent)
	case f.Jitter > 0:
		return fmt.Sprintf("%s ± %s", f.Delay, f.Jitter)
	case f.Kind == Delay:
		return f.Delay.String()
	}
	return ""
}

// A Link is what the faults make of the frames from one machine to another.
type Link struct {
	Cut           bool
	Delay, Jitter time.Duration
	Percent       float64
}

// LinkBetween returns the link from one machine to another. A delay or a loss is in what its machines send.
func LinkBetween(faults []Fault, from, to string) (link Link) {
	for _, f := range faults {
		sends, receives := slices.Contains(f.Machines, from), slices.Contains(f.Machines, to)
		switch {
		case f.Kind == Isolate:
			link.Cut = link.Cut || sends || receives
		case f.Kind == Partition:
			link.Cut = link.Cut || (sends && slices.Contains(f.Others, to)) || (receives && slices.Contains(f.Others, from))
		case f.Kind == Delay && sends:
			link.Delay, link.Jitter = f.Delay, f.Jitter
		case f.Kind == Loss && sends:
			link.Percent = f.Percent
		}
	}
	return link
}
