package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// inspect refuses targets that cannot be started, and clears away the remains
// of those that never got a disk, have lost it, or were being destroyed.
func (l *Lab) inspect(ctx context.Context, targets []string) error {
	if l.keyless() {
		existing := strings.Join(slices.Sorted(maps.Keys(l.machines)), ", ")
		return fmt.Errorf("machines were made in this folder whose keys are no longer in %s: %s\n"+
			"  If their lab was moved, run `mctl up` at its new place. Otherwise remove them with `mctl destroy`.", state.Folder, existing)
	}
	l.warnOfLeftovers()
	if len(l.machines) == 0 {
		return nil
	}
	if err := l.endStuckStarts(ctx, targets); err != nil {
		return err
	}
	pool, err := l.hv.Pool(ctx, l.record.Backend.Pool)
	if err != nil {
		return err
	}
	volumes, err := pool.Volumes(ctx)
	if err != nil {
		return err
	}
	own := l.ownVolumes(volumes)
	var problems []error
	for _, name := range l.withStrays(targets) {
		m, exists := l.machines[name]
		hasDisk := slices.Contains(own[name], l.owner().Volume(name, hypervisor.RootVolume))
		hasBase := slices.Contains(volumes, m.record.Image.Base)
		if !exists && hasDisk {
			m = machine{name: name, lost: fmt.Errorf("its keys are gone from %s", state.Folder)}
		}
		for _, change := range l.changes(m) {
			if change.Needs == needsRecreate || !m.state.Cold() {
				l.warn("%s differs from the machinefile in %s", name, change)
			}
		}
		for _, disk := range m.record.Disks {
			if m.made() && hasDisk && !slices.Contains(own[name], l.owner().Volume(name, hypervisor.DiskVolume(disk))) {
				l.warn("disk %s of %s was removed, so it gets an empty one", disk.Serial, name)
			}
		}
		switch {
		case m.lost != nil:
			problems = append(problems, m.unreachable())
		case m.made() && m.state.Active():
			problems = append(problems, l.replug(ctx, m, volumes))
		case !exists || (m.made() && hasDisk && hasBase):
		case m.made() && hasDisk:
			problems = append(problems, l.restoreBase(ctx, pool, m))
		case m.made() && !hasBase:
			problems = append(problems, fmt.Errorf("%s cannot be started: its disk is not in storage pool %s, nor is the image under it\n"+
				"  If %s is not mounted, mount it and try again. If the files are gone for good, `mctl up --recreate %[1]s` makes the machine anew.", name, pool.Name(), pool.Path("")))
		case m.made() && slices.ContainsFunc(m.record.Disks, func(disk state.Disk) bool {
			return slices.Contains(own[name], l.owner().Volume(name, hypervisor.DiskVolume(disk)))
		}):
			m.lost = errors.New("its root disk was removed, and making it anew would discard its other disks")
			problems = append(problems, m.unreachable())
		default:
			if m.made() {
				l.warn("the disk of %s was removed, so it is made anew", name)
			}
			if err := l.remove(ctx, pool, own, m, func(string) {}); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			delete(l.machines, name)
		}
	}
	return errors.Join(problems...)
}

// endStuckStarts powers off the targets whose start libvirt does not finish.
func (l *Lab) endStuckStarts(ctx context.Context, targets []string) error {
	starting := slices.DeleteFunc(l.inOrder(), func(m machine) bool { return !m.domain.Starting || !slices.Contains(targets, m.name) })
	if len(starting) == 0 {
		return nil
	}
	if _, err := l.each(ctx, "", "", starting, nil, func(ctx context.Context, m machine, _ func(string)) error {
		ended, err := l.hv.EndStuckStart(ctx, m.uuid())
		if ended {
			l.warn("%s was stuck while starting, so it is started anew", m.name)
		}
		return err
	}); err != nil {
		return err
	}
	return l.reread(ctx)
}

// withStrays adds the guests that an interrupted clone or destroy left running.
// Their addresses count as free, so they must not outlast any up.
func (l *Lab) withStrays(targets []string) []string {
	all := slices.Clone(targets)
	for _, m := range l.inOrder() {
		if m.state.Active() && !m.made() && m.lost == nil && !slices.Contains(targets, m.name) {
			all = append(all, m.name)
		}
	}
	return all
}

// replug suspends a running machine whose network was stopped under it. The up
// then resumes it, which is how libvirt plugs a guest in again without a reboot.
func (l *Lab) replug(ctx context.Context, m machine, volumes []string) error {
	lost := l.unplugged(ctx, m)
	if lost == "" {
		return nil
	}
	if hypervisor.CannotResume(l.owner(), m.record, volumes) != "" {
		return fmt.Errorf("%s has lost its network %s, and a volume too: copy out what you need through `mctl console %[1]s`, then `mctl reload %[1]s`", m.name, lost)
	}
	l.warn("%s has lost its network %s, so it is suspended and resumed", m.name, lost)
	if err := l.hv.Suspend(ctx, m.uuid()); err != nil {
		return fmt.Errorf("%s: %w\n  Restart it with `mctl reload %[1]s`.", m.name, err)
	}
	m.state = hypervisor.Suspended
	l.machines[m.name] = m
	return nil
}

// unplugged names the networks that a machine has lost. One that libvirt will
// not tell about counts as whole, and is left alone.
func (l *Lab) unplugged(ctx context.Context, m machine) string {
	if m.domain.UUID == "" {
		return ""
	}
	lost, _ := l.hv.Unplugged(ctx, m.domain.UUID)
	return strings.Join(lost, ", ")
}
