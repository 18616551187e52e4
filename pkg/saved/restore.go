package saved

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"mctl/pkg/engine"
	"mctl/pkg/ipam"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// The reasons for which a saved lab cannot be held.
var (
	ErrGone    = errors.New("it has just been removed")
	ErrDamaged = errors.New("its files are damaged or gone")
)

// A Held is a saved lab that is whole, and that nobody removes until it is released.
type Held struct {
	Lab
	store  Store
	engine engine.Lab
	lock   *flock.Flock
}

// Hold checks a saved lab, and keeps it for machines to be restored from. It changes nothing.
func (s Store) Hold(ctx context.Context, e engine.Lab, lab Lab) (*Held, error) {
	h := &Held{lab, s, e, lockOn(s.path(lab.ID))}
	if err := h.check(ctx); err != nil {
		h.Release()
		return nil, err
	}
	return h, nil
}

func (h *Held) check(ctx context.Context) error {
	if _, err := h.lock.TryRLockContext(ctx, lockPoll); err != nil || !h.store.read(h.ID).Usable() {
		return cmp.Or(ctx.Err(), ErrGone)
	}
	for id, want := range h.Digests {
		if now, _, err := h.engine.Capabilities().Saver.Digest(ctx, id); err != nil {
			return err
		} else if now != want {
			return ErrDamaged
		}
	}
	for _, m := range h.Machines {
		if _, err := h.Keys(m.Name); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return nil
}

// Release lets the saved lab be removed again, once no machine rests on it. It may be repeated.
func (h *Held) Release() { _ = h.lock.Close() }

// Keys returns those that a machine was saved with.
func (h *Held) Keys(machine string) (state.Keys, error) { return h.store.keys(h.ID, machine) }

// Restore creates a machine from the saved lab, as engine.Spec has it for From.
func (h *Held) Restore(ctx context.Context, spec engine.Spec) error {
	// Restoring a machine writes to its saved memory.
	turn := flock.New(h.store.path(h.ID, spec.Machine.Name+turnFile))
	if h.IsTemplate() {
		turn = flock.New(h.store.path(h.ID, turnFile))
	}
	defer turn.Close()
	if _, err := turn.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	now := time.Now()
	_ = os.Chtimes(h.store.path(h.ID, completeFile), now, now) // it only orders the removals
	spec.From = h.Source
	return h.engine.Create(ctx, spec)
}

// LayOut gives a new lab the subnets, addresses and MACs that a checkpoint was saved with. It fails
// if the host cannot have them.
func (c Lab) LayOut(r ipam.Request, host ipam.Host) (ipam.Layout, error) {
	taken := errors.New("the addresses of its checkpoint are taken")
	// A lab that is built would keep clear of a stopped network too, and of a VPN's routes. Guests
	// whose networks are not on the host need not.
	built, _, _ := ipam.Plan(r, host)
	for _, n := range c.Networks {
		claimed := slices.ContainsFunc(host.Claims, func(claim ipam.Claim) bool { return claim.Subnet.Overlaps(n.CIDR) })
		if claimed && !slices.Contains(built.Networks, n) && n.Mode != model.ModePrivate && !host.PrivateIP.IsValid() {
			return ipam.Layout{}, taken
		}
	}
	saved := ipam.Layout{Networks: c.Networks, Machines: c.Machines}
	r.Networks, r.MACSeed, r.Machines = c.Networks, c.MACSeed, slices.Clone(r.Machines)
	for i, m := range r.Machines {
		then := saved.Machine(m.Name)
		r.Machines[i].IP, r.Machines[i].NICs = then.IP, then.NICs
	}
	layout, _, err := ipam.Plan(r, host)
	if err != nil || !slices.Equal(layout.Networks, c.Networks) || slices.ContainsFunc(layout.Machines, func(m state.Machine) bool {
		then := saved.Machine(m.Name)
		return m.IP != then.IP || m.MAC != then.MAC || !slices.Equal(m.NICs, then.NICs)
	}) {
		return layout, taken
	}
	return layout, nil
}
