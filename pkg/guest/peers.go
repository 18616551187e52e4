package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/state"
)

var errCutOff = errors.New("the lab's network does not reach from one member to the other")

// Peers are the guests of one boot that have come as far as the check of the network between the
// members of a cluster. Each tries one on every member that came before its own, so all pairs of
// members are tried, and no guest waits for another.
type Peers struct {
	mu    sync.Mutex
	first []state.Machine // on each member
}

// join returns the guests that a guest may try, which are on the members that came before its own.
func (p *Peers) join(m state.Machine, member func(state.Machine) string) []state.Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.first, func(other state.Machine) bool { return member(other) == member(m) })
	if i < 0 {
		i, p.first = len(p.first), append(p.first, m)
	}
	return slices.Clone(p.first[:i])
}

// reachesPeers fails if the guest does not hear one of the peers that it may try.
func (w *wait) reachesPeers(ctx context.Context) error {
	member := func(m state.Machine) string { return w.Engine.Connection(m.Spec).Member }
	if w.Peers == nil || member(w.Record) == "" {
		return nil
	}
	peers := w.Peers.join(w.Record, member)
	if len(peers) == 0 {
		return nil
	}
	var addresses, silent []string
	for _, peer := range peers {
		addresses = append(addresses, ipam.AddressFor(w.Record, peer).String())
	}
	output, err := w.run(ctx, w.client, "sh -s", script(newPart("peer", "PEERS", strings.Join(addresses, " ")).text()))
	if err != nil {
		return err
	}
	for i, peer := range peers {
		if !slices.Contains(strings.Fields(output), "unheard:"+addresses[i]) {
			continue
		}
		// A peer that has died since says nothing of the network.
		if current, err := w.Engine.State(ctx, peer.Spec); err == nil && current == model.Running {
			silent = append(silent, fmt.Sprintf("%s (%s) on %s", peer.Name, addresses[i], member(peer)))
		}
	}
	if len(silent) > 0 {
		return permanent{fmt.Errorf("from the member %s it gets no answer from %s: %w", member(w.Record), strings.Join(silent, ", "), errCutOff)}
	}
	return nil
}
