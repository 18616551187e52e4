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

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/image"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
	"mctl/pkg/workspace"
)

// copySuffix makes the name of a machine's copy, which no machinefile can
// declare. One that a crash leaves is a leftover like any other.
const copySuffix = "~package"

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
	*lab
	exporter engine.Exporter
	source   plan.Machine
	copy     state.Machine
	output   string
	boxKey   *ssh.KeyPair // nil for a plain disk
}

// Package writes a machine's root disk, without its identity, to a file. All that
// is changed is a copy; the machine itself is only halted meanwhile.
func Package(ctx context.Context, f workspace.Folder, o PackageOptions) error {
	l, err := open(ctx, f, workspace.Change)
	if err != nil {
		return err
	}
	defer l.Close()
	p, err := l.planPackage(o)
	if err != nil {
		return err
	}
	// The file is begun first, so that a folder that cannot be written to halts
	// nothing. Its name is fixed, so that what a crash leaves is used again.
	part := filepath.Join(filepath.Dir(p.output), "."+filepath.Base(p.output)+".part")
	_ = os.Remove(part)
	file, err := os.OpenFile(part, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return usage.Errorf("cannot write %s: %w", p.output, errors.Unwrap(err))
	}
	defer os.Remove(part)
	defer file.Close()
	running, targets := p.source.State == model.Running, []string{p.source.Name}
	if running {
		if _, err := l.halt(ctx, HaltOptions{Targets: targets}); err != nil {
			return err
		}
	}
	err = tasks.Phase{Name: "package", Goal: "packaged", Machines: targets, Emit: l.Emit}.Run(ctx, func(ctx context.Context, _ string, stage func(string)) error {
		return p.run(ctx, file, stage)
	}).Err()
	if running && ctx.Err() == nil {
		err = errors.Join(err, l.restart(ctx, targets))
	}
	if err == nil {
		l.summarize(1, "packaged as "+p.output)
	}
	return err
}

// planPackage refuses what can be refused before the machine is touched.
func (l *lab) planPackage(o PackageOptions) (p packaging, err error) {
	chosen, err := l.File.Select([]string{o.Machine})
	if err != nil {
		return p, usage.Wrap(err)
	} else if len(chosen) != 1 {
		return p, usage.Errorf("%s stands for %s: name one", o.Machine, plan.CountMachines(len(chosen)))
	}
	m := l.Machine(chosen[0].Name)
	switch {
	case !m.Made() || m.State == model.NotCreated:
		return p, m.Unreachable()
	case !m.Record.Secured:
		return p, fmt.Errorf("%s has never been ready: run `mctl up %[1]s`", m.Name)
	case m.State != model.Running && !m.State.Cold():
		return p, usage.Errorf("%s is %s, so its disk may lack what its memory holds: resume or halt it first", m.Name, m.State)
	}
	p = packaging{lab: l, source: m, copy: m.Record, output: l.Abs(cmp.Or(o.Output, m.Name+".qcow2"))}
	p.copy.Name, p.copy.UUID, p.copy.Disks, p.copy.Shares = m.Name+copySuffix, uuid.NewString(), nil, nil
	if o.Output == "" && m.Record.Image.Box {
		p.output = l.Abs(m.Name + ".box")
	}
	switch ending := filepath.Ext(p.output); {
	case ending == ".box":
		key, err := ssh.NewKeyPair()
		if err != nil {
			return p, err
		}
		p.boxKey = &key
	case ending != ".qcow2":
		return p, usage.Errorf("%s must end in .box or .qcow2, which says what to make", o.Output)
	case m.Record.Image.Box:
		return p, usage.Errorf("%s was made from a box, and a plain disk needs cloud-init to let anyone in: package it as %[1]s.box", m.Name)
	}
	if info, err := os.Lstat(p.output); err == nil && info.IsDir() {
		return p, usage.Errorf("%s is a folder: name a file", p.output)
	} else if err == nil && !o.Force {
		return p, usage.Errorf("%s exists: pass -f to replace it", p.output)
	}
	if len(m.Record.Disks) > 0 {
		l.Emit.Warn("only the root disk of %s is packaged, so its fstab has to mount the others with nofail", m.Name)
	}
	if m.Record.Firmware == model.UEFI && !m.Record.Image.NeedsUEFI {
		l.Emit.Notice("%s boots with UEFI, so machines made from its package may need `firmware: uefi`", m.Name)
	}
	p.exporter, err = engine.As[engine.Exporter](l.Backend(), "packaging")
	return p, err
}

func (p packaging) run(ctx context.Context, file *os.File, stage func(string)) (err error) {
	if err := p.discard(ctx, p.Machine(p.copy.Name).Ref()); err != nil {
		return err
	}
	defer func() {
		cleanup, cancel := tasks.Cleanup(ctx, 2*time.Second)
		defer cancel()
		err = errors.Join(err, p.discard(cleanup, p.copy))
	}()
	stage("copying its disk")
	if err := p.exporter.StartCopy(ctx, p.source.Name, p.copy); err != nil {
		return err
	}
	if err := p.scrub(ctx, stage); err != nil {
		return err
	}
	if err := p.write(ctx, file, stage); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), p.output)
}

func (p packaging) discard(ctx context.Context, copied state.Machine) error {
	conditions, err := workspace.FindParts(ctx, p.Engine, p.Label(), p.Emit)
	if err != nil {
		return err
	}
	return p.Backend().Remove(ctx, copied, conditions[copied.Name].Parts)
}

// scrub has the copy give up its identity and shut down.
func (p packaging) scrub(ctx context.Context, stage func(string)) error {
	g, err := p.Guests().Guest(p.source.Name)
	if err != nil {
		return err
	}
	g.Dial = func(ctx context.Context) (net.Conn, error) { return p.exporter.DialCopy(ctx, p.copy) }
	var public string
	if p.boxKey != nil {
		public = p.boxKey.Public()
	}
	config, _ := p.File.Machine(p.source.Name)
	limited, cancel := context.WithTimeout(ctx, config.BootTimeout)
	defer cancel()
	warning, err := g.Scrub(limited, public, stage)
	if errors.As(err, new(*guest.NotReadyError)) {
		return NotReadyError{fmt.Errorf("%w\n  The copy has only the root disk and no network, and must boot so within boot_timeout (%s).", err, config.BootTimeout)}
	} else if err != nil {
		return err
	}
	if warning != "" {
		p.Emit.Warn("%s: %s", p.source.Name, warning)
	}
	if err := p.shutDown(ctx, p.copy, p.source.Name, stage); err != nil {
		return err
	}
	return p.Backend().PowerOff(ctx, p.copy)
}

func (p packaging) write(ctx context.Context, output *os.File, stage func(string)) (err error) {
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
	stage("compacting")
	if err := p.exporter.Export(ctx, p.copy, disk, "downloading the disk of "+p.source.Name); err != nil {
		return err
	}
	stage("writing " + filepath.Base(p.output))
	virtualSize, err := image.CheckExport(ctx, disk)
	if err != nil {
		return fmt.Errorf("the disk that %s made is of no use: %w", p.Engine.Info().Name, err)
	}
	host, err := p.Engine.Host(ctx)
	if err != nil || p.boxKey == nil {
		return err
	}
	return image.WriteBox(ctx, output, disk, virtualSize, host.Arch, p.boxKey.Private(), p.Emit)
}

// restart takes machines that were halted to ready again.
func (l *lab) restart(ctx context.Context, targets []string) error {
	if err := l.Reread(ctx); err != nil {
		return err
	}
	roster, err := l.start(ctx, targets, UpOptions{Overcommit: true})
	if failed := errors.Join(failures(roster, targets)...); err == nil && failed != nil {
		return NotReadyError{failed}
	}
	return err
}
