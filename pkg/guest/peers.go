package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"mctl/pkg/ipam"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

var errCutOff = errors.New("the lab's network does not reach from one member to the other")

// Peers are the guests of one boot that have come as far as the check of the network between the
// members of a cluster. Each tries one that came before it, so none waits for another.
type Peers struct {
	mu    sync.Mutex
	first []state.Machine // on each member
}

// join returns the guests that a guest may try, which are on the members that came before its own.
func (p *Peers) join(m state.Machine) []state.Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.first, func(other state.Machine) bool { return other.Member == m.Member })
	if i < 0 {
		i, p.first = len(p.first), append(p.first, m)
	}
	return slices.Clone(p.first[:i])
}

// reachesPeers fails if the guest hears none of the peers that it may try.
func (w *wait) reachesPeers(ctx context.Context) (failure error) {
	if w.Peers == nil || w.Record.Member == "" {
		return nil
	}
	const enough = 2
	peers := w.Peers.join(w.Record)
	for _, peer := range peers[:min(len(peers), enough)] {
		address := ipam.AddressFor(w.Record, peer)
		output, err := w.run(ctx, w.client, "sh -s", script(newPart("peer", "PEER", address.String()).text()))
		if err != nil || !strings.Contains(output, "unheard") {
			return err
		}
		// A peer that has died since says nothing of the network.
		if current, err := w.StateOf(ctx, peer); err == nil && current == model.Running && failure == nil {
			failure = permanent{fmt.Errorf("from the member %s it gets no answer from %s (%s) on %s: %w", w.Record.Member, peer.Name, address, peer.Member, errCutOff)}
		}
	}
	return failure
}
