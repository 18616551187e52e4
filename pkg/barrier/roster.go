package barrier

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"mctl/pkg/ssh"
)

// A Host is a machine that is ready.
type Host struct {
	Name     string
	SSH      ssh.Endpoint
	IP       netip.Addr            // its management address
	Networks map[string]netip.Addr // its address on each of the lab's networks
	Doas     bool                  // it has doas in place of sudo
	Elapsed  time.Duration         // from its turn until it was ready
}

func (h Host) clone() Host {
	h.Networks = maps.Clone(h.Networks)
	return h
}

// A Failure is a machine that did not become ready.
type Failure struct {
	Name string
	Err  error
}

// A Roster is every machine's outcome. Only a Barrier can fill one, and nothing
// can change one, so whoever holds it knows that booting is over.
type Roster struct {
	hosts    []Host
	failures []Failure
}

// Hosts returns the ready machines, in the order given to New.
func (r Roster) Hosts() []Host {
	hosts := make([]Host, len(r.hosts))
	for i, h := range r.hosts {
		hosts[i] = h.clone()
	}
	return hosts
}

// Failures returns the other machines, in the order given to New.
func (r Roster) Failures() []Failure { return slices.Clone(r.failures) }

// WithEndpoints returns a roster whose ready machines are reached where locate says.
func (r Roster) WithEndpoints(locate func(Host) ssh.Endpoint) Roster {
	hosts := r.Hosts()
	for i, host := range hosts {
		hosts[i].SSH = locate(host)
	}
	return Roster{hosts, r.failures}
}
