package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/image"
	"mctl/pkg/image/ref"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/usage"
)

// images are those of the machines that a run creates, by machine. They cannot be
// removed from the store until uploadImages is done with them, or the process ends.
type images map[string]foundImage

type foundImage struct {
	image.Image
	layout image.Layout
	source string // without secrets
}

func (l *lab) resolveImage(ctx context.Context, source string, request image.Request) (_ foundImage, err error) {
	if request.Ref, err = ref.Parse(source); err != nil {
		return foundImage{}, err
	}
	store, err := l.Store()
	if err != nil {
		return foundImage{}, err
	}
	request.Getenv = l.Getenv
	found, err := store.Resolve(ctx, request)
	if err != nil {
		return foundImage{}, err
	}
	request.Emit.Detail("image %s has the kind %s and the SHA-256 %s", request.Ref, found.Kind, found.Digest)
	return foundImage{found, found.Layout(), request.Ref.String()}, nil
}

// resolveImages returns the images of the new machines, and refuses the machines that do not suit theirs.
func (l *lab) resolveImages(ctx context.Context, d draft) (all images, err error) {
	type request struct {
		source string
		pin    ref.Checksum
	}
	all, answers := images{}, map[request]foundImage{}
	var misfits error
	for _, target := range only(d.Targets, plan.Decision.IsNew) {
		config, _ := l.File.Machine(target.Name)
		asked := request{config.Image, config.Checksum}
		if _, done := answers[asked]; !done {
			if err := l.File.CheckFiles(); err != nil {
				return nil, usage.Wrap(err)
			}
			if answers[asked], err = l.resolveImage(ctx, config.Image, image.Request{Pin: config.Checksum, Arch: d.host.Arch, Offline: d.offline, Emit: d.emit}); err != nil {
				return nil, err
			}
		}
		found := answers[asked]
		all[config.Name] = found
		if size := model.Size(found.VirtualSize); config.Disk != 0 && config.Disk < size {
			misfits = errors.Join(misfits, fmt.Errorf("%s: disk is %s, and its image is larger, %s: raise it, or leave it out", config.Name, config.Disk, size))
		}
		if len(config.CloudInit) > 0 && found.Kind == image.Box {
			misfits = errors.Join(misfits, fmt.Errorf("%s: cloud_init needs a cloud image, and %s is a box: use a shell step", config.Name, found.label()))
		}
	}
	return all, usage.Wrap(misfits)
}

func (i foundImage) record() state.Image {
	release, _ := image.FindRelease(i.source)
	return state.Image{
		Source: i.source, Digest: i.Digest, Box: i.Kind == image.Box, Key: i.PrivateKey, Format: i.Format, Size: model.Size(i.VirtualSize),
		SizeOverstated: i.layout.Size != 0 && i.layout.Size < i.VirtualSize, NeedsUEFI: i.layout.UEFIOnly, NeedsAVX2: release.NeedsAVX2,
	}
}

func (i foundImage) label() string {
	if filepath.IsAbs(i.source) || strings.Contains(i.source, "://") {
		return filepath.Base(i.source)
	}
	return i.source
}

func (l *lab) upload(ctx context.Context, machine string, i foundImage) (string, error) {
	return l.Backend().EnsureImage(ctx, machine, engine.Image{Digest: i.Digest, Label: i.label(), Size: i.Size, Open: i.Open})
}

// uploadImages gives the engine the images, and enters its names for them in the records of the new machines.
func (l *lab) uploadImages(ctx context.Context, records []state.Machine, all images) (err error) {
	names := map[string]string{}
	for i, record := range records {
		digest := record.Image.Digest
		if !record.HasDisk {
			if names[digest] == "" {
				if names[digest], err = l.upload(ctx, record.Name, all[record.Name]); err != nil {
					return err
				}
			}
			records[i].Image.Base = names[digest]
		}
	}
	for _, i := range all {
		i.Release()
	}
	return nil
}

// restoreImage uploads again the image that was removed from under a machine.
func (l *lab) restoreImage(ctx context.Context, m state.Machine, host engine.Host) error {
	was, source := m.Image, m.Image.Source
	if config, _ := l.File.Machine(m.Name); plan.ImageSource(config) == source {
		source = config.Image // with its password, if it has one
	}
	now, err := l.resolveImage(ctx, source, image.Request{Pin: ref.Checksum{Algorithm: ref.SHA256, Hex: was.Digest}, Arch: host.Arch, Emit: l.Emit})
	if err != nil && !image.IsOtherContent(err) {
		return fmt.Errorf("%s cannot be started until the image under its disk is uploaded again: %w\n  Its own disk is kept. Try again once the image can be had.", m.Name, err)
	}
	if err == nil {
		defer now.Release()
		if name, err := l.upload(ctx, m.Name, now); err != nil || name == was.Base {
			return err
		}
	}
	return plan.Unusable(m.Name, fmt.Errorf("the image under its disk, %s, was removed and cannot be made again from %s", was.Base, was.Source))
}

// sharedKeys returns the keys that open a box until it has its own.
func (l *lab) sharedKeys(ctx context.Context, record state.Machine) ([]ssh.Signer, error) {
	if !record.Image.Box || record.Secured {
		return nil, nil
	}
	config, _ := l.File.Machine(record.Name)
	if path := cmp.Or(config.SSH.PrivateKey, record.Image.Key); path != "" {
		key, err := ssh.ReadKeyPair(path)
		if err != nil {
			return nil, fmt.Errorf("%s: reading the key that opens its box: %w", record.Name, err)
		}
		return []ssh.Signer{key.Signer()}, nil
	}
	store, err := l.Store()
	if err != nil {
		return nil, err
	}
	return store.VagrantKeys(ctx, l.Getenv)
}
