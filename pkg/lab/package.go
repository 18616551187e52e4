package lab

import (
	"context"
	"errors"
	"os"

	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/tasks"
)

// Package writes a machine's root disk, without its identity, to a file. The machine is halted meanwhile.
func Package(ctx context.Context, f Folder, o PackageOptions) error {
	l, err := Open(ctx, f, Change)
	if err != nil {
		return err
	}
	defer l.Close()
	job, err := planPackage(l, o)
	if err != nil {
		return err
	}
	// The file is begun first, so that a folder that cannot be written to halts nothing.
	file, err := job.Begin()
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	running, targets := job.Source().State == model.Running, []string{job.Source().Name}
	if running {
		if _, err := l.halt(ctx, HaltOptions{Targets: targets}); err != nil {
			return err
		}
	}
	err = tasks.Phase{Name: "package", Goal: "packaged", Machines: targets, Emit: l.Emit}.Run(ctx, func(ctx context.Context, _ string, stage func(string)) error {
		return job.Run(ctx, file, stage)
	}).Err()
	if errors.As(err, new(*guest.NotReadyError)) {
		err = NotReadyError{err}
	}
	if running && ctx.Err() == nil {
		err = errors.Join(err, l.restart(ctx, targets))
	}
	if err == nil {
		l.summarize(1, "packaged as "+job.Output())
	}
	return err
}

// restart takes machines that were halted to ready again.
func (l *Lab) restart(ctx context.Context, targets []string) error {
	if err := l.askEngine(ctx); err != nil {
		return err
	}
	roster, err := l.start(ctx, targets, UpOptions{Overcommit: true})
	if failed := errors.Join(failures(roster, targets)...); err == nil && failed != nil {
		return NotReadyError{failed}
	}
	return err
}
