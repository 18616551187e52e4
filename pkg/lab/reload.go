package lab

import (
	"context"
	"errors"

	"mctl/pkg/plan"
)

// Reload halts machines and brings them up again, which applies every edit that
// loses no data. Without targets it reloads the machines that exist.
func Reload(ctx context.Context, f Folder, o UpOptions, force bool) error {
	if len(o.Targets) == 0 {
		for _, config := range f.File.Machines {
			if record, _ := f.State.Machine(config.Name); record.HasDisk {
				o.Targets = append(o.Targets, config.Name)
			}
		}
		if len(o.Targets) == 0 {
			return errors.New("there is no machine to reload: run `mctl up`")
		}
	}
	named, targets, err := checkUp(ctx, f, o)
	if err != nil {
		return err
	}
	l, err := Open(ctx, f, Create)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := l.preflight(ctx, plan.Input{Targets: targets, Restart: named}, o.Overcommit); err != nil {
		return err
	}
	if _, err := l.halt(ctx, HaltOptions{Targets: named, Force: force}); err != nil {
		return err
	}
	l.lap("halt")
	return l.up(ctx, targets, o)
}
