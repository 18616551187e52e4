package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"mctl/pkg/hypervisor"
	"mctl/pkg/image"
	"mctl/pkg/state"
)

// A ListedImage is one digest, wherever it lies. Its JSON form is a contract.
type ListedImage struct {
	// Digest has only its first 32 digits if all that is known is a pool's copy.
	Digest string       `json:"sha256"`
	Kind   image.Kind   `json:"kind,omitempty"`
	Names  []image.Name `json:"names"`
	Paths  []string     `json:"paths"`
	Size   int64        `json:"size"` // in the store
	Copies []PoolCopy   `json:"copies"`

	known, wanted bool // to the store
}

// A PoolCopy is a volume that was made from an image. Its JSON form is a contract.
type PoolCopy struct {
	URI    string   `json:"uri"`
	Pool   string   `json:"pool"`
	Volume string   `json:"volume"`
	Size   int64    `json:"size"`
	UsedBy []string `json:"used_by"`
	// Template names the template for warm starts that it is part of, if any.
	Template string `json:"template,omitempty"`

	// remove must itself refuse a volume that has come into use since.
	remove func(context.Context) error
}

// Labels returns what people know the image by.
func (i ListedImage) Labels() []string {
	var labels []string
	for _, n := range i.Names {
		if label := n.String(); n.Arch == image.AMD64 {
			labels = append(labels, label)
		} else {
			labels = append(labels, label+" ("+n.Arch+")")
		}
	}
	if len(labels) == 0 {
		return i.Paths
	}
	slices.Sort(labels)
	return labels
}

func (i ListedImage) String() string { return append(i.Labels(), i.Digest[:12])[0] }

// Templates returns how many templates for warm starts are among its copies.
func (i ListedImage) Templates() int {
	names := map[[2]string]bool{}
	for _, c := range i.Copies {
		if c.Template != "" {
			names[[2]string{c.URI, c.Template}] = true
		}
	}
	return len(names)
}

// Users returns the domains and volumes that need any of its copies.
func (i ListedImage) Users() []string {
	var users []string
	for _, c := range i.Copies {
		users = append(users, c.UsedBy...)
	}
	slices.Sort(users)
	return slices.Compact(users)
}

// copyOf says which family of images a volume was made from, if any, which
// template it is part of, and how it is removed.
// Copies are removed in the order of their names, last first.
func copyOf(v hypervisor.Stocked) (family, template string, remove func(context.Context) error) {
	if family, ok := hypervisor.BaseFamily(v.Name); ok {
		return family, "", func(ctx context.Context) error { return v.Pool.RemoveBase(ctx, v.Name) }
	}
	if template, family, ok := v.Pool.TemplateOf(v.Name); ok {
		return family, template.Name(), template.Discard
	}
	return "", "", nil
}

// A depot is the store and the daemons that may hold copies of its images.
type depot struct {
	Options
	store   *image.Store
	daemons []*hypervisor.Hypervisor
}

func (o Options) openDepot(ctx context.Context) (*depot, error) {
	store, err := o.store()
	if err != nil {
		return nil, err
	}
	runtime, err := state.OpenRuntime(o.Getenv)
	if err != nil {
		return nil, err
	}
	addresses, named, err := o.daemons()
	if err != nil {
		return nil, err
	}
	d := &depot{Options: o, store: store}
	for _, address := range addresses {
		hv, err := hypervisor.Open(ctx, hypervisor.Options{
			Address: address, Looking: !hypervisor.RootlessHasBases(o.Getenv), Unnamed: address != named,
			Runtime: runtime, Getenv: o.Getenv, Emit: o.Emit,
		})
		if err == nil {
			d.daemons = append(d.daemons, hv)
		} else if !errors.Is(err, hypervisor.ErrNothingThere) && (address == named || !hypervisor.Closed(err)) {
			d.close()
			return nil, err
		}
	}
	return d, nil
}

func (d *depot) close() {
	for _, hv := range d.daemons {
		hv.Close()
	}
}

func (d *depot) list(ctx context.Context) ([]ListedImage, error) {
	entries, err := d.store.Entries()
	if err != nil {
		return nil, err
	}
	families := map[string]ListedImage{}
	for _, e := range entries {
		families[hypervisor.Family(e.Digest)] = ListedImage{Digest: e.Digest, Kind: e.Kind, Names: e.Names, Paths: e.Paths, Size: e.Size, known: true, wanted: e.Wanted}
	}
	for _, hv := range d.daemons {
		stock, err := hv.Stock(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", hv.Address(), err)
		}
		for _, v := range stock {
			if family, template, remove := copyOf(v); remove != nil {
				i := families[family]
				i.Digest = cmp.Or(i.Digest, family)
				i.Copies = append(i.Copies, PoolCopy{hv.Address().String(), v.Pool.Name(), v.Name, v.Size, orEmpty(v.Users), template, remove})
				families[family] = i
			}
		}
	}
	all := []ListedImage{}
	for _, i := range families {
		if i.Size > 0 || len(i.Names) > 0 || len(i.Copies) > 0 { // else it is only a file of the user's
			i.Names, i.Paths, i.Copies = orEmpty(i.Names), orEmpty(i.Paths), orEmpty(i.Copies)
			all = append(all, i)
		}
	}
	slices.SortFunc(all, func(a, b ListedImage) int {
		return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Digest, b.Digest))
	})
	return all, nil
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

// ListImages returns the images in the store and in the pools of the named
// libvirt, or else of this host's daemons and this folder's lab.
func ListImages(ctx context.Context, o Options) ([]ListedImage, error) {
	d, err := o.openDepot(ctx)
	if err != nil {
		return nil, err
	}
	defer d.close()
	return d.list(ctx)
}
