package lab

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// A Sighting is a machine of any lab. Its JSON form is a contract.
type Sighting struct {
	Lab   string           `json:"lab"`
	Name  string           `json:"name"`
	State hypervisor.State `json:"state"`
	URI   string           `json:"uri"`
	// Client is the host on which Path is the lab's folder.
	Client string `json:"client"`
	Path   string `json:"path"`
}

// GlobalStatus returns the machines of all labs on the libvirt that an up would use, and
// on this host's system and rootless daemons.
func GlobalStatus(ctx context.Context, o Options) ([]Sighting, error) {
	sightings := []Sighting{}
	err := o.eachDaemon(ctx, func(hv *hypervisor.Hypervisor, _ state.Runtime) error {
		domains, err := hv.Domains(ctx, func(hypervisor.Owner) bool { return true })
		for _, d := range domains {
			sightings = append(sightings, Sighting{d.Owner.Slug, d.Machine, d.State, hv.Address().String(), d.Owner.Client, d.Owner.Path})
		}
		return err
	})
	slices.SortFunc(sightings, func(a, b Sighting) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Name, b.Name)) })
	return sightings, err
}

// daemons returns the libvirt that an up in this folder would be sent to, and unless that was
// named for this command, this host's system and rootless daemons too.
func (o Options) daemons() (all []hypervisor.Address, named hypervisor.Address, err error) {
	var labs string
	if l, err := Load(o); err == nil {
		record, _ := l.dir.Lab()
		labs = cmp.Or(record.Backend.URI, l.file.Libvirt.URI)
	}
	only := cmp.Or(o.URI, o.Getenv("MCTL_URI"))
	if uri := cmp.Or(only, labs, o.Getenv("LIBVIRT_DEFAULT_URI")); uri != "" {
		if named, err = hypervisor.ParseURI(uri); err != nil {
			return nil, named, usage(err)
		}
		all = append(all, named)
	}
	for _, local := range []hypervisor.Address{{Backend: hypervisor.System}, {Backend: hypervisor.Rootless}} {
		if only == "" && local != named {
			all = append(all, local)
		}
	}
	return all, named, nil
}

// eachDaemon visits those of the daemons that the user can open.
func (o Options) eachDaemon(ctx context.Context, visit func(*hypervisor.Hypervisor, state.Runtime) error) error {
	runtime, err := state.OpenRuntime(o.Getenv)
	if err != nil {
		return err
	}
	addresses, named, err := o.daemons()
	if err != nil {
		return err
	}
	for _, address := range addresses {
		hv, err := hypervisor.Open(ctx, hypervisor.Options{Address: address, Looking: true, Unnamed: address != named, Runtime: runtime, Getenv: o.Getenv, Emit: o.Emit})
		if errors.Is(err, hypervisor.ErrNothingThere) || (address != named && hypervisor.Closed(err)) {
			continue
		} else if err != nil {
			return err
		}
		err = visit(hv, runtime)
		hv.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
