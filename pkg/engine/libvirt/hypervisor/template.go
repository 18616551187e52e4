package hypervisor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/digitalocean/go-libvirt"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

const (
	// templateFormat is part of a template's key, so that no other release clones it.
	templateFormat = 3
	// TemplateMachine is the name of the machine that is booted to make a template.
	TemplateMachine = "template"

	// completeVolume is empty. It is made last and removed first, and so marks the others as complete.
	completeVolume = "complete"
)

var templateVolume = regexp.MustCompile(`^mctl-warm-(([0-9a-f]{32})[0-9a-f]{16})-` + TemplateMachine + `\+`)

// A Template is the saved memory and disk of a booted guest, from which machines
// of the same shape are cloned. A clone does not depend on it afterwards.
type Template struct {
	pool Pool
	key  string
}

// Template returns the template, which need not exist, for machines of that shape.
// The recipe stands for all that is done inside the guest. Like a base, a template
// is written only by one user of one host.
func (p Pool) Template(ctx context.Context, shape model.Spec, platform Platform, recipe string) (Template, error) {
	digest, err := p.h.MemoryDigest(ctx, shape, platform)
	sum := sha256.Sum256(fmt.Appendf(digest, "%d %s %s %s", templateFormat, recipe, p.h.client(), p.dir))
	return Template{p, fmt.Sprintf("%s%x", engine.ShortDigest(shape.Image.Digest), sum[:8])}, err
}

// TemplateOf returns the template, whole or not, that a volume is part of, and the
// family of its image.
func (p Pool) TemplateOf(volume string) (t Template, family string, found bool) {
	match := templateVolume.FindStringSubmatch(volume)
	if match == nil {
		return Template{}, "", false
	}
	return Template{p, match[1]}, match[2], true
}

// Owner returns what names the template's volumes, as a lab does its machines'.
func (t Template) Owner() Owner { return Owner{Slug: "warm", ID: t.key} }

// Name returns what the template is called.
func (t Template) Name() string { return t.Owner().Name("") }

func (t Template) volume(part string) string { return t.Owner().Volume(TemplateMachine, part) }

// Lock waits until no other process of the user makes, clones or removes the template.
func (t Template) Lock(ctx context.Context) (unlock func(), err error) {
	return t.pool.h.runtime.Lock(ctx, t.Name())
}

// Complete reports whether the template can be cloned.
func (t Template) Complete(ctx context.Context) (bool, error) {
	volumes, err := t.pool.Volumes(ctx)
	return !slices.ContainsFunc([]string{completeVolume, memoryVolume, RootVolume}, func(part string) bool {
		return !slices.Contains(volumes, t.volume(part))
	}), err
}

// Boot starts the template's machine. libvirt ends it when stop is called or mctl
// dies, and it has no definition, so nothing of it can be left running.
func (t Template) Boot(ctx context.Context, spec Spec) (stop func(), err error) {
	text, err := spec.xml()
	if err != nil {
		return nil, err
	}
	logXML(ctx, text)
	// That of a process which has just died may still be on its way out.
	if err := t.pool.h.PowerOff(ctx, spec.UUID); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, changeLimit)
	defer cancel()
	lifeline, err := t.pool.h.rpc.connect(ctx)
	if err != nil {
		return nil, err
	}
	stop = func() { _ = lifeline.socket.Close() }
	if err := lifeline.run(ctx, func(l *libvirt.Libvirt) error {
		_, err := l.DomainCreateXML(text, libvirt.DomainStartAutodestroy)
		return err
	}); err != nil {
		stop()
		return nil, fmt.Errorf("starting it: %w", err)
	}
	return stop, nil
}

// Save ends the template's machine, and keeps its memory and its root disk.
func (t Template) Save(ctx context.Context, id string) error {
	h := t.pool.h
	// The user-mode network would be saved too. A clone need not have one, and one that has
	// must not inherit the template's lease.
	for _, command := range []string{"netdev_del " + userNetdev, "info usernet"} {
		if answer, err := h.monitor(ctx, id, "unplugging it", command); err != nil {
			return err
		} else if answer != "" {
			return fmt.Errorf("unplugging it: QEMU answers %q with: %s", command, answer)
		}
	}
	if err := t.pool.EnsureFile(ctx, t.volume(memoryVolume)); err != nil {
		return err
	}
	if err := h.onDomainFor(ctx, memoryLimit, id, "saving its memory", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return l.DomainSave(handle, t.pool.Path(t.volume(memoryVolume)))
	}); err != nil {
		return err
	}
	if err := t.removeAllBut(ctx, t.volume(RootVolume), t.volume(memoryVolume)); err != nil {
		return err
	}
	return t.pool.EnsureFile(ctx, t.volume(completeVolume))
}

// Discard is Remove for a caller who does not hold the lock.
func (t Template) Discard(ctx context.Context) error {
	unlock, err := t.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return t.Remove(ctx)
}

// Remove deletes whatever there is of the template. The caller holds its lock.
func (t Template) Remove(ctx context.Context) error { return t.removeAllBut(ctx) }

func (t Template) removeAllBut(ctx context.Context, keep ...string) error {
	volumes, err := t.pool.Volumes(ctx)
	if err != nil {
		return err
	}
	for _, volume := range append([]string{t.volume(completeVolume)}, volumes...) {
		if other, _, _ := t.pool.TemplateOf(volume); other == t && !slices.Contains(keep, volume) {
			if err := t.pool.Remove(ctx, volume); err != nil {
				return err
			}
		}
	}
	return nil
}
