package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// Suspend saves running machines' memory to disk, and frees the host of them.
func (l *Lab) Suspend(ctx context.Context, targets []string) error {
	if err := l.open(ctx, change); err != nil {
		return err
	}
	chosen, err := l.choose(targets)
	if err != nil {
		return err
	}
	chosen = slices.DeleteFunc(chosen, func(m machine) bool { return m.state.Cold() })
	if err := l.checkSuspendable(ctx, chosen); err != nil {
		return err
	}
	started := time.Now()
	suspended, err := l.takeDown(ctx, "suspend", hypervisor.Suspended, chosen, func(ctx context.Context, m machine, stage func(string)) error {
		stage("saving its memory")
		if err := l.dir.UpdateMachine(m.name, func(r *state.Machine) { r.ClockBehind = true }); err != nil {
			return err
		}
		return l.hv.Suspend(ctx, m.uuid())
	})
	if err == nil {
		l.summarize(suspended, "suspended", started)
	}
	return err
}

func (l *Lab) checkSuspendable(ctx context.Context, machines []machine) error {
	if len(machines) == 0 {
		return nil
	}
	pool, err := l.hv.Pool(ctx, l.record.Backend.Pool)
	if err != nil {
		return err
	}
	volumes, err := pool.Volumes(ctx)
	if err != nil {
		return err
	}
	for _, m := range machines {
		if m.lost != nil {
			err = errors.Join(err, m.unreachable())
		} else if why := cmp.Or(hypervisor.CannotSave(m.record), hypervisor.CannotResume(l.owner(), m.record, volumes)); why != "" {
			err = errors.Join(err, fmt.Errorf("%s cannot be suspended: %s", m.name, why))
		}
	}
	if err != nil {
		return usage(err)
	}
	return nil
}

// Resume takes suspended and paused machines back to ready. It boots none, and
// provisions none.
func (l *Lab) Resume(ctx context.Context, targets []string, overcommit bool) error {
	r := l.newRun()
	configs, err := l.file.Select(targets)
	if err != nil {
		return usage(err)
	}
	if err := l.open(ctx, change); err != nil {
		return err
	}
	var chosen []string
	for _, config := range configs {
		if m := l.machine(config.Name); !m.state.Cold() {
			chosen = append(chosen, m.name)
		} else if len(targets) > 0 {
			err = errors.Join(err, m.unreachable())
		}
	}
	if err != nil {
		return err
	}
	if len(chosen) == 0 {
		return errors.New("no machine is suspended: `mctl up` starts those that are stopped")
	}
	site, err := l.prepare(ctx, chosen, overcommit)
	if err != nil {
		return err
	}
	roster, err := r.boot(ctx, site, chosen, true, 0)
	if err != nil {
		return err
	}
	return r.finish(ctx, roster, chosen, nil)
}
