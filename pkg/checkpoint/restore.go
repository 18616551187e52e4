package checkpoint

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/ipam"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// LayOut gives a new lab the subnets, addresses and MACs that a checkpoint was saved with. It fails
// if the host cannot have them.
func (c Checkpoint) LayOut(r ipam.Request, host ipam.Host) (ipam.Layout, error) {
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

// Adopt makes the records of a new lab's machines those of the guests in From, and stores them with
// their keys. They do not count as made yet.
func (c *Cache) Adopt(ctx context.Context, dir state.Dir, records []state.Machine) error {
	file := c.Reader.file
	stepKeys, restored := file.StepKeys(), c.Restored()
	for i := range records {
		m := &records[i]
		then := ipam.Layout{Machines: c.From.Machines}.Machine(m.Name)
		m.Checkpoint, m.SavedAs, m.Secured, m.OldKey = c.From.ID, then.Identity(), true, true
	}
	for _, step := range file.Steps {
		if !slices.Contains(restored, step.Name) {
			continue
		}
		inputs := c.Reader.Record(ctx, dir, step)
		for i, m := range records {
			if slices.Contains(step.Hosts, m.Name) {
				records[i].Pass(stepKeys.Of(step, m.Name), inputs)
			}
		}
	}
	for _, m := range records {
		keys, err := c.Store.keys(c.From.ID, m.Name)
		if err == nil {
			err = dir.CreateRestoredMachine(m, keys)
		}
		if err != nil {
			return err
		}
	}
	now := time.Now()
	_ = os.Chtimes(c.Store.path(c.From.ID, completeFile), now, now) // it only orders the removals
	return nil
}

// Restore makes a machine from its namesake in From.
func (c *Cache) Restore(ctx context.Context, spec engine.Spec) error {
	turn := lockOn(c.Store.path(c.From.ID, spec.Machine.Name+hostKeyFile))
	defer turn.Close()
	if _, err := turn.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	return c.Engine.Restore(ctx, c.From.Checkpoint, spec)
}
