package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"mctl/pkg/hypervisor"
	"mctl/pkg/image"
	"mctl/pkg/image/ref"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// images are those of the machines that a run creates, by machine. They cannot be
// removed from the store until uploadBases is done with them, or the process ends.
type images map[string]foundImage

type foundImage struct {
	image.Image
	layout image.Layout
	source string // without secrets
}

func (o Options) store() (*image.Store, error) {
	home, err := image.Home(o.Getenv)
	return image.NewStore(home), err
}

// sourceOf returns a machine's image as it may be shown and recorded.
func sourceOf(config machinefile.Machine) string {
	r, _ := ref.Parse(config.Image) // it was checked with the machinefile
	return r.String()
}

// archOf returns the architecture of the images that run on a platform.
func archOf(platform hypervisor.Platform) string {
	if platform.ARM {
		return image.ARM64
	}
	return image.AMD64
}

func (l *Lab) resolveImage(ctx context.Context, platform hypervisor.Platform, source string, pin ref.Checksum) (foundImage, error) {
	r, err := ref.Parse(source)
	if err != nil {
		return foundImage{}, err
	}
	store, err := l.store()
	if err != nil {
		return foundImage{}, err
	}
	found, err := store.Resolve(ctx, image.Request{Ref: r, Pin: pin, Arch: archOf(platform), Getenv: l.Getenv, Emit: l.Emit})
	if err != nil {
		return foundImage{}, err
	}
	l.detail("image %s has the kind %s and the SHA-256 %s", r, found.Kind, found.Digest)
	return foundImage{found, found.Layout(), r.String()}, nil
}

// resolveImages returns the images of machines that are to be made, and refuses
// the machines that do not suit theirs.
func (l *Lab) resolveImages(ctx context.Context, platform hypervisor.Platform, machines []string) (all images, err error) {
	type request struct {
		source string
		pin    ref.Checksum
	}
	all, answers := images{}, map[request]foundImage{}
	var misfits error
	for _, name := range machines {
		config, _ := l.file.Machine(name)
		asked := request{config.Image, config.Checksum}
		if _, done := answers[asked]; !done {
			if err := l.file.CheckFiles(); err != nil {
				return nil, usage(err)
			}
			if answers[asked], err = l.resolveImage(ctx, platform, config.Image, config.Checksum); err != nil {
				return nil, err
			}
		}
		all[name] = answers[asked]
		i := all.record(name)
		if config.Disk != 0 && config.Disk < i.Size {
			misfits = errors.Join(misfits, fmt.Errorf("%s: disk is %s, and its image is larger, %s: raise it, or leave it out", name, config.Disk, i.Size))
		}
		if len(config.CloudInit) > 0 && i.Box {
			misfits = errors.Join(misfits, fmt.Errorf("%s: cloud_init needs a cloud image, and %s is a box: use a shell step", name, all[name].label()))
		}
	}
	return all, usage(misfits)
}

func (all images) record(machine string) state.Image {
	i := all[machine]
	release, _ := image.FindRelease(i.source)
	return state.Image{
		Source: i.source, Digest: i.Digest, Box: i.Kind == image.Box, Key: i.PrivateKey, Format: i.Format, Size: machinefile.Size(i.VirtualSize),
		SizeOverstated: i.layout.Size != 0 && i.layout.Size < i.VirtualSize, NeedsUEFI: i.layout.UEFIOnly, NeedsAVX2: release.NeedsAVX2,
	}
}

func (r foundImage) label() string {
	if filepath.IsAbs(r.source) || strings.Contains(r.source, "://") {
		return filepath.Base(r.source)
	}
	return r.source
}

func (l *Lab) ensureBase(ctx context.Context, pool hypervisor.Pool, machine string, i foundImage) (string, error) {
	return pool.EnsureBase(ctx, hypervisor.Base{Digest: i.Digest, Label: i.label(), Size: i.Size, Open: i.Open, Owner: l.owner(), Machine: machine})
}

// uploadBases puts the images into the pool, and their volumes into the records
// of the machines that are to be made from them.
func (l *Lab) uploadBases(ctx context.Context, pool hypervisor.Pool, records []state.Machine, all images) (err error) {
	bases := map[string]string{}
	for i, record := range records {
		if digest := record.Image.Digest; !record.HasDisk {
			if bases[digest] == "" {
				if bases[digest], err = l.ensureBase(ctx, pool, record.Name, all[record.Name]); err != nil {
					return err
				}
			}
			records[i].Image.Base = bases[digest]
		}
	}
	for _, i := range all {
		i.Release()
	}
	return nil
}

// restoreBase uploads again the base that was removed from under a machine.
func (l *Lab) restoreBase(ctx context.Context, pool hypervisor.Pool, m machine) error {
	was, source := m.record.Image, m.record.Image.Source
	if config, _ := l.file.Machine(m.name); sourceOf(config) == source {
		source = config.Image // with its password, if it has one
	}
	platform, err := l.hv.Platform(ctx, machinefile.AccelTCG) // the accelerator does not matter here
	if err != nil {
		return err
	}
	now, err := l.resolveImage(ctx, platform, source, ref.Checksum{Algorithm: ref.SHA256, Hex: was.Digest})
	if err != nil && !image.IsOtherContent(err) {
		return fmt.Errorf("%s cannot be started until the volume under its disk is uploaded again: %w\n  Its own disk is kept. Try again once the image can be had.", m.name, err)
	}
	if err == nil {
		defer now.Release()
		if name, err := l.ensureBase(ctx, pool, m.name, now); err != nil || name == was.Base {
			return err
		}
	}
	m.lost = fmt.Errorf("the volume under its disk, %s, was removed and cannot be made again from %s", was.Base, was.Source)
	return m.unreachable()
}

// sharedKeys returns the keys that open a box until it has its own.
func (l *Lab) sharedKeys(ctx context.Context, config machinefile.Machine, record state.Machine) ([]ssh.Signer, error) {
	if !record.Image.Box || record.Secured {
		return nil, nil
	}
	if path := cmp.Or(config.SSH.PrivateKey, record.Image.Key); path != "" {
		key, err := ssh.ReadKeyPair(path)
		if err != nil {
			return nil, fmt.Errorf("%s: reading the key that opens its box: %w", record.Name, err)
		}
		return []ssh.Signer{key.Signer()}, nil
	}
	store, err := l.store()
	if err != nil {
		return nil, err
	}
	return store.VagrantKeys(ctx, l.Getenv)
}
