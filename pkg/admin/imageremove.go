package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/image"
	"mctl/pkg/image/ref"
	"mctl/pkg/lab"
	"mctl/pkg/usage"
)

// shortestDigest is how many digits of its digest it takes to name an image.
const shortestDigest = 8

// A Removal is what went of one image. Its JSON form is a contract.
type Removal struct {
	Name   string `json:"name"`
	Digest string `json:"sha256,omitempty"`
	Freed  int64  `json:"freed"`
	// Kept says what of it stays, and why.
	Kept string `json:"kept,omitempty"`
}

// RemoveImages removes images from the store and the pools. One that is in use
// stays whole. Of one that was added under another name too, only the name goes.
func RemoveImages(ctx context.Context, o lab.Options, targets []string) ([]Removal, error) {
	inv, err := openImages(ctx, o)
	if err != nil {
		return nil, err
	}
	defer inv.close()
	all, err := inv.list(ctx)
	if err != nil {
		return nil, err
	}
	chosen := make([]choice, len(all))
	for _, target := range targets {
		if err := inv.choose(all, chosen, target); err != nil {
			return nil, usage.Wrap(err)
		}
	}
	removals := []Removal{}
	var failures error
	for n, i := range all {
		c := chosen[n]
		if c.label == "" {
			continue
		}
		removal, err := inv.removeChosen(ctx, i, c)
		if _, used := errors.AsType[*engine.InUseError](err); used {
			err = fmt.Errorf("%w\n  Destroy those first; `mctl global-status` says where their labs are. `mctl cache prune --all` removes the checkpoints.", err)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s (%s) stays: %w", c.label, i.Digest[:12], err))
		} else {
			removals = append(removals, removal)
		}
	}
	return removals, failures
}

// From where an image is removed.
const everywhere, enginesOnly = true, false

// A choice is how the command line has named an image.
type choice struct {
	label string
	names []image.Name
	whole bool // by its digest
}

func (inv *imageInventory) choose(all []ListedImage, chosen []choice, target string) error {
	name, err := ref.Parse(target)
	if err != nil {
		return err
	}
	file, _ := imageRef(inv.Options, target)
	digits := strings.TrimPrefix(strings.ToLower(target), ref.SHA256+":")
	var found bool
	for n, i := range all {
		names := slices.DeleteFunc(slices.Clone(i.Names), func(n image.Name) bool { return !n.Matches(name) && !n.Matches(file) })
		whole := len(digits) >= shortestDigest && (strings.HasPrefix(i.Digest, digits) || strings.HasPrefix(digits, i.Digest))
		if whole || len(names) > 0 || slices.Contains(i.Paths, file.Target) {
			chosen[n], found = choice{name.String(), append(chosen[n].names, names...), chosen[n].whole || whole}, true
		}
	}
	if !found {
		return fmt.Errorf("there is no image %s: see `mctl image list`", name)
	}
	return nil
}

func (inv *imageInventory) removeChosen(ctx context.Context, i ListedImage, c choice) (Removal, error) {
	if users := i.Users(); len(users) > 0 {
		return Removal{}, &engine.InUseError{Users: users}
	}
	removal := Removal{Name: c.label, Digest: i.Digest}
	other := slices.IndexFunc(i.Names, func(n image.Name) bool { return n.Added && !slices.Contains(c.names, n) })
	if other < 0 || c.whole {
		return removal.of(i, everywhere), inv.remove(ctx, i, everywhere)
	}
	removal.Kept = "its data stays as " + i.Names[other].String()
	if len(c.names) == 0 { // it was named by its file
		return removal.of(i, enginesOnly), inv.remove(ctx, i, enginesOnly)
	}
	for _, n := range c.names {
		if err := inv.store.Forget(n); err != nil {
			return Removal{}, err
		}
	}
	return removal, nil
}

func (r Removal) of(i ListedImage, stored bool) Removal {
	for _, c := range i.Copies {
		r.Freed += c.Size
	}
	if stored {
		r.Freed += i.Size
	}
	return r
}

// remove takes an image out of the pools, and with stored out of the store too.
func (inv *imageInventory) remove(ctx context.Context, i ListedImage, stored bool) error {
	removeCopies := func() error {
		for _, c := range slices.Backward(i.Copies) {
			if err := c.remove(ctx); err != nil {
				return err
			}
		}
		return nil
	}
	if !stored || !i.known {
		return removeCopies()
	}
	return inv.store.Remove(i.Digest, removeCopies)
}

// PruneImages removes all that is not in use, but for the store's copy of what
// `image add` has put there, unless all says so.
func PruneImages(ctx context.Context, o lab.Options, all, dryRun bool) ([]Removal, error) {
	inv, err := openImages(ctx, o)
	if err != nil {
		return nil, err
	}
	defer inv.close()
	removals := []Removal{}
	if freed := inv.store.Sweep(dryRun); freed > 0 {
		removals = append(removals, Removal{Name: "unfinished downloads", Freed: freed})
	}
	images, err := inv.list(ctx)
	for _, i := range images {
		stored, kept := all || !i.wanted, "it stays in the store, since it was added"
		if len(i.Users()) > 0 {
			// No machine depends on a template.
			i.Copies = slices.DeleteFunc(i.Copies, func(c PoolCopy) bool { return c.Template == "" || len(c.UsedBy) > 0 })
			stored, kept = false, "only its templates go, since it is in use"
		}
		if !stored && len(i.Copies) == 0 {
			continue
		}
		removal := Removal{Name: i.String(), Digest: i.Digest}.of(i, stored)
		if !stored {
			removal.Kept = kept
		}
		var failure error
		if !dryRun {
			failure = inv.remove(ctx, i, stored)
		}
		_, used := errors.AsType[*engine.InUseError](failure)
		if failure == nil {
			removals = append(removals, removal)
		} else if !used && !errors.Is(failure, image.ErrHeld) {
			err = errors.Join(err, fmt.Errorf("%s: %w", i, failure))
		}
	}
	return removals, err
}
