package lab

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/boot"
	"mctl/pkg/event"
	"mctl/pkg/fabric"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// prepare makes, once, what the machines of an up share: the pool, the networks
// and the bases, and each new machine's keys and addresses. All that can be
// refused is refused before anything is made.
func (l *Lab) prepare(ctx context.Context, targets []string, overcommit bool) (site boot.Site, err error) {
	site = boot.Site{Hypervisor: l.hv, Fabric: l.fabric, State: l.dir, Emit: l.Emit}
	if site.Platform, err = l.checkBackend(ctx); err != nil {
		return site, err
	}
	l.detail("using the %s backend (%s): QEMU %s", l.hv.Address().Backend, l.hv.Address(), site.Platform.Versions())
	if err := l.inspect(ctx, targets); err != nil {
		return site, err
	}
	request, images, err := l.draft(ctx, targets, site.Platform, overcommit, nil)
	if err != nil {
		return site, err
	}
	site.Layout, err = l.fabric.Prepare(ctx, request, func(layout fabric.Layout) (err error) {
		if site.Pool, err = l.hv.Pool(ctx, l.record.Backend.Pool); err != nil {
			return err
		}
		return l.commit(site.Pool, layout)
	})
	if err != nil {
		return site, err
	}
	site.Owner = l.owner()
	for _, network := range site.Layout.Networks {
		if network.CIDR.IsValid() {
			l.detail("the %s network is %s", cmp.Or(network.Name, "management"), network.CIDR)
		}
	}
	return site, l.uploadBases(ctx, site.Pool, site.Layout.Machines, images)
}

// draft works out what an up is to make, and changes nothing. The machines in
// going are about to be stopped, so what they hold on the host counts as free.
func (l *Lab) draft(ctx context.Context, targets []string, platform hypervisor.Platform, overcommit bool, going []state.Machine) (fabric.Request, images, error) {
	request := fabric.Request{
		File: l.file, Platform: platform, Starting: targets, States: map[string]hypervisor.State{}, Going: going,
		Layout: fabric.Layout{Networks: l.record.Networks}, Warn: func(message string) { l.warn("%s", message) },
	}
	if err := l.checkHost(ctx, targets, platform, overcommit, going); err != nil {
		return request, nil, err
	}
	images, err := l.resolveImages(ctx, platform, slices.DeleteFunc(slices.Clone(targets), func(name string) bool { return l.machine(name).made() }))
	if err != nil {
		return request, nil, err
	}
	for _, m := range l.inOrder() {
		targeted := slices.Contains(targets, m.name)
		if !targeted && !m.made() {
			continue
		}
		record := l.plan(m, targeted, images)
		request.Machines, request.States[m.name] = append(request.Machines, record), m.state
		if config, _ := l.file.Machine(m.name); targeted {
			if _, err := l.sharedKeys(ctx, config, record); err != nil {
				return request, nil, err
			}
		}
	}
	return request, images, nil
}

// rehearse finds what an up would refuse once the named machines have been
// halted, or with destroyed removed, before they are.
func (l *Lab) rehearse(ctx context.Context, targets, named []string, destroyed, overcommit bool) error {
	then := *l
	then.machines = maps.Clone(l.machines)
	then.Emit = func(e event.Event) {
		if e.Kind == event.Progress { // the up itself will give the notices
			l.Emit(e)
		}
	}
	var going []state.Machine
	for _, name := range targets {
		m := l.machine(name)
		taken := slices.Contains(named, name)
		if m.lost != nil && (!taken || !destroyed) {
			return m.unreachable()
		}
		if taken && m.state.Active() {
			going = append(going, m.record)
		}
		if taken && destroyed {
			delete(then.machines, name)
		} else if taken && !m.state.Cold() {
			m.state = hypervisor.Stopped
			then.machines[name] = m
		}
	}
	platform, err := then.checkBackend(ctx)
	if err != nil {
		return err
	}
	request, _, err := then.draft(ctx, targets, platform, overcommit, going)
	if err == nil {
		_, err = l.fabric.Plan(ctx, request)
	}
	return err
}

// checkBackend refuses, all at once, what the lab asks for and cannot have here.
func (l *Lab) checkBackend(ctx context.Context) (hypervisor.Platform, error) {
	platform, err := l.hv.Platform(ctx, l.file.Libvirt.Accel)
	if err != nil {
		return platform, err
	}
	if err := l.refusals(l.fabric, platform); err != nil {
		return platform, usage(err)
	}
	if l.hasVirtiofs() {
		err = l.hv.CheckVirtiofsd(ctx)
	}
	return platform, err
}

func (l *Lab) refusals(f fabric.Fabric, platform hypervisor.Platform) error {
	refusals := f.Refusals(l.file, platform)
	for _, config := range l.file.Machines {
		refusals = append(refusals, platform.Refusals(config)...)
	}
	if len(refusals) > 0 {
		return fmt.Errorf("the %s backend cannot run this lab:\n  %s", l.hv.Address().Backend, strings.Join(refusals, "\n  "))
	}
	return nil
}

func (l *Lab) hasVirtiofs() bool {
	return slices.ContainsFunc(l.file.Machines, func(m machinefile.Machine) bool {
		return slices.ContainsFunc(m.Syncs, func(s machinefile.Sync) bool { return s.Type == machinefile.VirtioFS })
	})
}

// checkHost refuses machines that do not fit in the host's memory.
func (l *Lab) checkHost(ctx context.Context, targets []string, platform hypervisor.Platform, overcommit bool, going []state.Machine) error {
	var starting int
	var guests, need machinefile.Size
	for _, name := range targets {
		if config, _ := l.file.Machine(name); !l.machine(name).state.Active() {
			starting, guests, need = starting+1, guests+config.Memory, need+platform.Footprint(config.Memory)
		}
	}
	if starting == 0 {
		return nil
	}
	if !overcommit {
		available, err := l.hv.AvailableMemory(ctx)
		if err != nil {
			return err
		}
		for _, record := range going {
			available += platform.Footprint(record.Memory)
		}
		if need > available {
			return fmt.Errorf("starting %s takes %s of memory (%s for the guests, %s for QEMU), and the host has %s available: lower `memory`, start fewer, or pass --overcommit",
				countMachines(starting), need, guests, need-guests, available)
		}
	}
	if platform.WhyTCG != nil {
		l.notice("emulating the CPU (TCG), which is slow: KVM does not work, as %v", platform.WhyTCG)
	}
	return nil
}

// plan returns the record that a machine is to have, but for its addresses. The
// file's edits apply when a machine starts cold.
func (l *Lab) plan(m machine, starting bool, images images) state.Machine {
	record := m.record
	if !starting || !m.state.Cold() {
		return record
	}
	config, _ := l.file.Machine(m.name)
	if !m.made() {
		record = l.born(config, images.record(m.name))
	}
	return edited(record, config)
}

// commit records what is about to be made, so that a crash cannot lose it.
func (l *Lab) commit(pool hypervisor.Pool, layout fabric.Layout) error {
	l.record.Backend.Pool, l.record.Networks = pool.Name(), layout.Networks
	if err := l.saveRecord(); err != nil {
		return err
	}
	for _, record := range layout.Machines {
		if !record.HasDisk {
			if err := l.dir.CreateMachine(record); err != nil {
				return err
			}
		}
	}
	return nil
}
