// Package barrier waits until every machine is ready or has failed, and gives the result as a Roster.
package barrier

import (
	"context"
	"errors"
	"maps"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/tasks"
)

// A Roster is every machine's outcome. Only Wait can fill one, only with the results of the
// readiness checks, and nothing can change one. So whoever holds it knows that booting is over.
type Roster struct {
	hosts    []guest.Host
	outcomes tasks.Outcomes
}

// Wait runs a job that takes a machine to ready on each machine of the phase.
func Wait(ctx context.Context, phase tasks.Phase, job func(ctx context.Context, machine string, stage func(string)) (guest.Ready, error)) Roster {
	results := make(map[string]*guest.Ready, len(phase.Machines))
	for _, name := range phase.Machines {
		results[name] = new(guest.Ready)
	}
	roster := Roster{outcomes: phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) (err error) {
		*results[name], err = job(ctx, name, stage)
		if err == nil && results[name].Host().Name != name {
			return errors.New("internal error: it has not passed the readiness checks")
		}
		return err
	})}
	for _, name := range roster.outcomes.Passed() {
		roster.hosts = append(roster.hosts, results[name].Host())
	}
	return roster
}

// Hosts returns the ready machines, in the phase's order.
func (r Roster) Hosts() []guest.Host {
	hosts := slices.Clone(r.hosts)
	for i := range hosts {
		hosts[i].Networks, hosts[i].Ports = maps.Clone(hosts[i].Networks), slices.Clone(hosts[i].Ports)
		hosts[i].Networks6 = maps.Clone(hosts[i].Networks6)
	}
	return hosts
}

// Outcomes returns those of all the machines, ready or not.
func (r Roster) Outcomes() tasks.Outcomes { return slices.Clone(r.outcomes) }
