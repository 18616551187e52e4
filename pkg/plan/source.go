package plan

import (
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/saved"
	"mctl/pkg/state"
)

// A Source is where a lab comes from, and the layout that it then has.
type Source struct {
	// Checkpoint is nil for a lab whose machines boot or are cloned.
	Checkpoint *saved.Lab
	ipam.Layout
	// Kept are those of the lab's networks that can stay as they are.
	Kept []model.Network
	// MACSeed is the one for the lab's record.
	MACSeed string
	// PassedOver says why better candidates were not chosen, by their ids.
	PassedOver map[string]string
}

// ChooseSource takes the first of the candidates whose addresses the host can have. Without one, it
// chooses subnets and addresses, or says what is in their way.
func ChooseSource(r ipam.Request, host ipam.Host, candidates []saved.Lab) (s Source, err error) {
	s = Source{MACSeed: r.MACSeed, PassedOver: map[string]string{}}
	s.Layout, s.Kept, err = ipam.Plan(r, host)
	for _, candidate := range candidates {
		if layout, free := layOutAsSaved(candidate, r, host); free && !isClaimed(candidate, host, s.Layout) {
			return Source{Checkpoint: &candidate, Layout: layout, MACSeed: candidate.MACSeed, PassedOver: s.PassedOver}, nil
		}
		s.PassedOver[candidate.ID] = "the addresses of its checkpoint are taken"
	}
	return s, err
}

// isClaimed reports whether a checkpoint has a subnet that the built lab would keep clear of, such as
// that of a stopped network or a VPN. Guests whose networks are not on the host need not.
func isClaimed(c saved.Lab, host ipam.Host, built ipam.Layout) bool {
	return !host.Switched && slices.ContainsFunc(c.Networks, func(n model.Network) bool {
		claimed := slices.ContainsFunc(host.Claims, func(claim ipam.Claim) bool { return claim.Subnet.Overlaps(n.CIDR) })
		return claimed && !slices.Contains(built.Networks, n) && n.Mode != model.ModePrivate
	})
}

// layOutAsSaved gives a new lab the subnets, addresses, MACs and identities that a checkpoint was saved with.
func layOutAsSaved(c saved.Lab, r ipam.Request, host ipam.Host) (layout ipam.Layout, free bool) {
	layout, err := planAsSaved(c, r, host)
	return layout, err == nil && slices.Equal(layout.Networks, c.Networks) && isAsSaved(layout, c)
}

// planAsSaved asks for those, and may get others.
func planAsSaved(c saved.Lab, r ipam.Request, host ipam.Host) (ipam.Layout, error) {
	then := ipam.Layout{Machines: c.Machines}
	r.Networks, r.MACSeed, r.Machines = c.Networks, c.MACSeed, slices.Clone(r.Machines)
	for i := range r.Machines {
		m := &r.Machines[i]
		was := then.Machine(m.Name)
		m.IP, m.NICs = was.IP, was.NICs
		m.Checkpoint, m.SavedAs, m.Secured, m.MayHaveSavedKey = c.ID, was.Identity(), true, true
	}
	layout, _, err := ipam.Plan(r, host)
	return layout, err
}

// isAsSaved reports whether a layout's machines have the NICs that they were saved with.
func isAsSaved(layout ipam.Layout, c saved.Lab) bool {
	then := ipam.Layout{Machines: c.Machines}
	return !slices.ContainsFunc(layout.Machines, func(m state.Machine) bool {
		was := then.Machine(m.Name)
		return m.IP != was.IP || m.MAC != was.MAC || !slices.Equal(m.NICs, was.NICs)
	})
}

// RestoredFrom returns what a decision comes to in a lab that comes from a checkpoint, which may be nil.
func (d Decision) RestoredFrom(c *saved.Lab) Decision {
	if c != nil {
		d.Action = Restore
		d.Steps = slices.DeleteFunc(slices.Clone(d.Steps), func(step string) bool {
			return slices.ContainsFunc(c.Layers, func(l saved.Layer) bool { return l.Step == step })
		})
	}
	return d
}
