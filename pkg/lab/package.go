package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"mctl/pkg/boot"
	"mctl/pkg/fabric"
	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
)

const (
	// copySuffix makes the name of a machine's copy, which no machinefile can
	// declare. One that a crash leaves is a leftover like any other.
	copySuffix    = "~package"
	packageVolume = "package.qcow2"
)

// PackageOptions are the choices of a package.
type PackageOptions struct {
	Machine string
	// Output ends in .box or .qcow2. By default it is named after the machine, and
	// is of its image's kind.
	Output string
	Force  bool
}

// A packaging is one machine on its way into a file.
type packaging struct {
	*Lab
	site         boot.Site
	source, copy machine
	output       string
	boxKey       *ssh.KeyPair // nil for a plain disk
}

// Package writes a machine's root disk, without its identity, to a file. All that
// is changed is a copy; the machine itself is only halted meanwhile.
func (l *Lab) Package(ctx context.Context, o PackageOptions) error {
	r := l.newRun()
	p, err := l.planPackage(ctx, o)
	if err != nil {
		return err
	}
	// The file is begun first, so that a folder that cannot be written to halts
	// nothing. Its name is fixed, so that what a crash leaves is used again.
	part := filepath.Join(filepath.Dir(p.output), "."+filepath.Base(p.output)+".part")
	_ = os.Remove(part)
	file, err := os.OpenFile(part, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return usage(fmt.Errorf("cannot write %s: %w", p.output, errors.Unwrap(err)))
	}
	defer os.Remove(part)
	defer file.Close()
	running := p.source.state == hypervisor.Running
	if running {
		if _, err := l.halt(ctx, []machine{p.source}, false); err != nil {
			return err
		}
	}
	_, err = l.each(ctx, "package", "packaged", []machine{p.source}, nil, func(ctx context.Context, _ machine, stage func(string)) error {
		return p.run(ctx, file, stage)
	})
	if running && ctx.Err() == nil {
		err = errors.Join(err, r.restart(ctx, p.source.name))
	}
	if err == nil {
		l.summarize(1, "packaged as "+p.output, r.started)
	}
	return err
}

// planPackage refuses what can be refused before the machine is touched.
func (l *Lab) planPackage(ctx context.Context, o PackageOptions) (p packaging, err error) {
	if err := l.open(ctx, change); err != nil {
		return p, err
	}
	chosen, err := l.file.Select([]string{o.Machine})
	if err != nil {
		return p, usage(err)
	} else if len(chosen) != 1 {
		return p, usage(fmt.Errorf("%s stands for %s: name one", o.Machine, countMachines(len(chosen))))
	}
	m := l.machine(chosen[0].Name)
	switch {
	case !m.made() || m.state == hypervisor.NotCreated:
		return p, m.unreachable()
	case !m.record.Secured:
		return p, fmt.Errorf("%s has never been ready: run `mctl up %[1]s`", m.name)
	case m.state != hypervisor.Running && !m.state.Cold():
		return p, usage(fmt.Errorf("%s is %s, so its disk may lack what its memory holds: resume or halt it first", m.name, m.state))
	}
	p = packaging{Lab: l, source: m, output: cmp.Or(o.Output, m.name+map[bool]string{true: ".box", false: ".qcow2"}[m.record.Image.Box])}
	if !filepath.IsAbs(p.output) {
		p.output = filepath.Join(l.Dir, p.output)
	}
	switch ending := filepath.Ext(p.output); {
	case ending == ".box":
		key, err := ssh.NewKeyPair()
		if p.boxKey = &key; err != nil {
			return p, err
		}
	case ending != ".qcow2":
		return p, usage(fmt.Errorf("%s must end in .box or .qcow2, which says what to make", o.Output))
	case m.record.Image.Box:
		return p, usage(fmt.Errorf("%s was made from a box, and a plain disk needs cloud-init to let anyone in: package it as %[1]s.box", m.name))
	}
	if info, err := os.Lstat(p.output); err == nil && info.IsDir() {
		return p, usage(fmt.Errorf("%s is a folder: name a file", p.output))
	} else if err == nil && !o.Force {
		return p, usage(fmt.Errorf("%s exists: pass -f to replace it", p.output))
	}
	if len(m.record.Disks) > 0 {
		l.warn("only the root disk of %s is packaged, so its fstab has to mount the others with nofail", m.name)
	}
	if m.record.Firmware == machinefile.UEFI && !m.record.Image.NeedsUEFI {
		l.notice("%s boots with UEFI, so machines made from its package may need `firmware: uefi`", m.name)
	}
	p.site, err = l.site(ctx)
	return p, err
}

func (p packaging) volume(part string) string {
	return p.site.Owner.Volume(p.source.name+copySuffix, part)
}

func (p packaging) run(ctx context.Context, file *os.File, stage func(string)) (err error) {
	if err := p.discard(ctx, p.machine(p.source.name+copySuffix)); err != nil {
		return err
	}
	p.copy = machine{name: p.source.name + copySuffix, domain: hypervisor.Domain{UUID: uuid.NewString()}}
	defer func() {
		tidy, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })()
		err = errors.Join(err, p.discard(tidy, p.copy))
	}()
	stage("copying its disk")
	if err := p.startCopy(ctx); err != nil {
		return err
	}
	if err := p.scrub(ctx, stage); err != nil {
		return err
	}
	stage("compacting")
	if err := p.site.Pool.Flatten(ctx, p.volume(packageVolume), p.volume(hypervisor.RootVolume), false); err != nil {
		return err
	}
	stage("writing " + filepath.Base(p.output))
	if err := p.write(ctx, file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), p.output)
}

func (p packaging) discard(ctx context.Context, m machine) error {
	volumes, err := p.site.Pool.Volumes(ctx)
	if err != nil {
		return err
	}
	return p.dismantle(ctx, p.site.Pool, p.ownVolumes(volumes), m)
}

// startCopy boots the root disk alone, as whoever uses the package will.
func (p packaging) startCopy(ctx context.Context) error {
	pool, record := p.site.Pool, p.source.record
	own := func(part string) string { return p.site.Owner.Volume(p.source.name, part) }
	record.Name, record.UUID, record.Disks, record.Shares = p.copy.name, p.copy.uuid(), nil, nil
	if err := p.hv.DefineSealed(ctx, hypervisor.Spec{Machine: record, Owner: p.site.Owner, Platform: p.site.Platform, Pool: pool}); err != nil {
		return err
	}
	if err := pool.Flatten(ctx, p.volume(hypervisor.RootVolume), own(hypervisor.RootVolume), true); err != nil {
		return err
	}
	if err := pool.EnsureFile(ctx, p.volume(hypervisor.ConsoleVolume)); err != nil {
		return err
	}
	if !record.Image.Box { // without its seed, cloud-init would replace the pinned host key
		seed, _, err := pool.Read(ctx, own(hypervisor.SeedVolume), 0)
		if err == nil {
			err = pool.Write(ctx, p.volume(hypervisor.SeedVolume), seed)
		}
		if err != nil {
			return err
		}
	}
	return p.hv.Start(ctx, record.UUID)
}

// scrub has the copy give up its identity and shut down.
func (p packaging) scrub(ctx context.Context, stage func(string)) error {
	keys, err := p.dir.Keys(p.source.name)
	if err != nil {
		return err
	}
	g := guest.Guest{Record: p.source.record, Keys: keys, Dial: func(ctx context.Context) (net.Conn, error) {
		return fabric.DialSealed(ctx, p.hv, p.copy.uuid())
	}}
	var public string
	if p.boxKey != nil {
		public = p.boxKey.Public()
	}
	config, _ := p.file.Machine(p.source.name)
	limited, cancel := context.WithTimeout(ctx, config.BootTimeout)
	defer cancel()
	warning, err := g.Scrub(limited, public, stage)
	if errors.As(err, new(*guest.NotReadyError)) {
		return NotReadyError{fmt.Errorf("%w\n  The copy has only the root disk and no network, and must boot so within boot_timeout (%s).", err, config.BootTimeout)}
	} else if err != nil {
		return err
	}
	if warning != "" {
		p.warn("%s: %s", p.source.name, warning)
	}
	// Under the machine's own name, for its halt_timeout.
	if err := p.shutDown(ctx, machine{name: p.source.name, domain: p.copy.domain}, stage); err != nil {
		return err
	}
	return p.hv.PowerOff(ctx, p.copy.uuid())
}

func (p packaging) write(ctx context.Context, output *os.File) (err error) {
	disk := output
	if p.boxKey != nil {
		if disk, err = os.CreateTemp(filepath.Dir(p.output), ".mctl"); err != nil {
			return err
		}
		defer disk.Close()
		if err := os.Remove(disk.Name()); err != nil { // so that a crash leaves nothing
			return err
		}
	}
	if err := p.site.Pool.Download(ctx, p.volume(packageVolume), disk, "downloading the disk of "+p.source.name); err != nil {
		return err
	}
	virtualSize, err := image.CheckExport(ctx, disk)
	if err != nil {
		return fmt.Errorf("the disk that libvirt made is of no use: %w", err)
	}
	if p.boxKey == nil {
		return nil
	}
	return image.WriteBox(ctx, output, disk, virtualSize, archOf(p.site.Platform), p.boxKey.Private(), p.Emit)
}

// restart takes a machine that was halted to ready again, and provisions nothing.
func (r *run) restart(ctx context.Context, name string) error {
	if err := r.reread(ctx); err != nil {
		return err
	}
	targets := []string{name}
	site, err := r.prepare(ctx, targets, true)
	if err != nil {
		return err
	}
	roster, err := r.boot(ctx, site, targets, true, 0)
	if failed := errors.Join(failures(roster, targets)...); err == nil && failed != nil {
		return NotReadyError{failed}
	}
	return err
}
