package fault

import (
	"slices"
	"time"
)

// A Link is what the faults make of all frames from one machine to another.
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
		case f.Kind == Partition && !f.isPartial():
			link.Cut = link.Cut || f.leads(from, to) || f.leads(to, from)
		case f.Kind == Delay && sends:
			link.Delay, link.Jitter = f.Delay, f.Jitter
		case f.Kind == Loss && sends:
			link.Percent = f.Percent
		}
	}
	return link
}

func (f Fault) isPartial() bool { return f.OneWay || f.Port != 0 }

// leads reports whether one machine is on a partition's first side, and the other on its second.
func (f Fault) leads(from, to string) bool {
	return slices.Contains(f.Machines, from) && slices.Contains(f.Others, to)
}

// A Drop selects IP packets by their TCP or UDP ports. The zero Drop selects all of them but for IPv6's
// neighbour discovery. That and ARP have to pass, or the other direction would soon be cut too.
type Drop struct{ SourcePort, DestinationPort uint16 }

// DropsBetween returns what the partitions of one direction or one port drop from one machine to another.
func DropsBetween(faults []Fault, from, to string) (drops []Drop) {
	for _, f := range faults {
		switch {
		case !f.isPartial():
		case f.OneWay && f.leads(from, to):
			drops = append(drops, Drop{DestinationPort: f.Port})
		case !f.OneWay && (f.leads(from, to) || f.leads(to, from)):
			drops = append(drops, Drop{DestinationPort: f.Port}, Drop{SourcePort: f.Port})
		}
	}
	return drops
}
