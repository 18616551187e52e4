package lab

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"mctl/pkg/boot"
	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/image"
	"mctl/pkg/ipam"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
)

// prepare plans an up and makes, once, what its machines share: the storage, the networks and the
// images, and each new machine's keys and addresses. All that can be refused is refused before any
// of that is made. It returns the phase that boots them.
func (l *lab) prepare(ctx context.Context, targets []string, o UpOptions) (boot.Phase, error) {
	host, err := l.checkEngine(ctx)
	if err != nil {
		return boot.Phase{}, err
	}
	l.Emit.Detail("using the %s backend (%s): %s", l.Engine.Info().Backend, l.Engine.Info().URI, host.Versions)
	p, err := l.planAndRepair(ctx, targets, host)
	if err != nil {
		return boot.Phase{}, err
	}
	d := draft{Plan: p, host: host, overcommit: o.Overcommit, emit: l.Emit}
	if err := l.fillDraft(ctx, &d); err != nil {
		return boot.Phase{}, err
	}
	if err := l.beginCache(ctx, d); err != nil {
		return boot.Phase{}, err
	}
	layout, err := l.makeNetworks(ctx, d)
	if err != nil {
		return boot.Phase{}, err
	}
	if l.cache != nil {
		l.cache.Tell()
	}
	for _, network := range layout.Networks {
		if network.CIDR.IsValid() {
			l.Emit.Detail("the %s network is %s", cmp.Or(network.Name, "management"), network.CIDR)
		}
	}
	if err := l.UploadImages(ctx, layout.Machines, d.images); err != nil {
		return boot.Phase{}, err
	}

	phase := boot.Phase{Engine: l.Backend(), Hooks: l.hooks(), Limit: cmp.Or(o.Parallel, host.Parallel), Emit: l.Emit}
	machines, err := l.toAwait(ctx, layout, targets)
	for _, m := range machines {
		from := d.request.States[m.Record.Name]
		phase.Machines = append(phase.Machines, &boot.Machine{
			Machine: m, Target: slices.Contains(targets, m.Record.Name), From: from,
			Warm: !m.Record.HasDisk && (o.Warm || m.Config.Start == machinefile.StartWarm),
		})
	}
	return phase, err
}

// preflight finds what an up would refuse once machines have been halted or destroyed, before they are.
func (l *lab) preflight(ctx context.Context, in plan.Input, overcommit bool) error {
	host, err := l.checkEngine(ctx)
	if err != nil {
		return err
	}
	p, err := l.planOrRefuse(ctx, in)
	if err != nil {
		return err
	}
	d := draft{Plan: p, host: host, overcommit: overcommit, stopping: p.Stopping(), emit: func(e event.Event) {
		if e.Kind == event.Progress { // the up itself will give the notices
			l.Emit(e)
		}
	}}
	if err = l.fillDraft(ctx, &d); err == nil {
		_, _, err = l.planNetworks(ctx, d)
	}
	return err
}

func (l *lab) checkEngine(ctx context.Context) (engine.Host, error) {
	if err := l.Engine.Check(ctx, l.File); err != nil {
		return engine.Host{}, err
	}
	return l.Engine.Host(ctx)
}

// A draft is a plan with all that carrying it out needs. Filling it changes nothing.
type draft struct {
	plan.Plan
	host       engine.Host
	overcommit bool
	offline    bool // nothing is downloaded
	// stopping has machines that run now, and whose memory and ports will be free by then.
	stopping []state.Machine
	emit     event.Sink

	images  Images
	request ipam.Request
}

// fillDraft refuses machines that do not fit the host or their images, and works out their records.
func (l *lab) fillDraft(ctx context.Context, d *draft) (err error) {
	if err := l.checkMemory(ctx, *d); err != nil {
		return err
	}
	if d.images, err = l.ResolveImages(ctx, d.Plan, image.Request{Arch: d.host.Arch, Offline: d.offline, Emit: d.emit}); err != nil {
		return err
	}
	d.request = ipam.Request{File: l.File, Layout: ipam.Layout{Networks: l.Record.Networks}, States: map[string]model.State{}, MACSeed: l.Record.MACSeed, Emit: d.emit}
	for _, m := range l.InOrder() {
		if i := slices.IndexFunc(d.Targets, func(target plan.Decision) bool { return target.Name == m.Name }); i >= 0 {
			m.Record = d.Targets[i].NextRecord(l.File, d.images.Record(m.Name), uuid.NewString(), d.images.Disks(m.Name)...)
			m.State = d.Targets[i].From
			d.request.Starting = append(d.request.Starting, m.Name)
			if err := l.checkSharedKeys(ctx, *d, m.Record); err != nil {
				return err
			}
		} else if !m.Made() {
			continue
		}
		d.request.Machines = append(d.request.Machines, m.Record)
		d.request.States[m.Name] = m.State
	}
	return l.place(ctx, d)
}

// place gives each new machine of a draft its member of a cluster.
func (l *lab) place(ctx context.Context, d *draft) error {
	place := l.Backend().Capabilities().Place
	if place == nil {
		return nil
	}
	p := engine.Placement{Stopping: state.Specs(d.stopping), Overcommit: d.overcommit}
	for _, target := range d.Targets {
		if target.IsNew() {
			p.New = append(p.New, d.request.Machine(target.Name).Spec)
		} else if !target.From.Active() {
			p.Starting = append(p.Starting, d.request.Machine(target.Name).Spec)
		}
	}
	placed, err := place(ctx, p)
	for i, m := range d.request.Machines {
		if private, isNew := placed[m.Name]; isNew {
			d.request.Machines[i].Private = private
		}
	}
	return err
}

func (l *lab) checkSharedKeys(ctx context.Context, d draft, record state.Machine) (err error) {
	if !d.offline {
		_, err = l.SharedKeys(ctx, record)
	}
	return err
}

func (l *lab) checkMemory(ctx context.Context, d draft) error {
	var starting []machinefile.Machine
	for _, record := range d.Starting(l.File) {
		config, _ := l.File.Machine(record.Name)
		starting = append(starting, config)
	}
	if len(starting) == 0 {
		return nil
	}
	if !d.overcommit {
		free, err := l.Engine.FreeMemory(ctx)
		if err != nil {
			return err
		}
		for _, record := range d.stopping {
			free += record.Memory + d.host.Overhead
		}
		if err := plan.CheckMemory(starting, free, d.host, l.Engine.Info()); err != nil {
			return err
		}
	}
	if d.host.Notice != "" {
		d.emit.Notice("%s", d.host.Notice)
	}
	return nil
}

// planNetworks chooses subnets and addresses, or a checkpoint with its own, and refuses ports that are taken.
func (l *lab) planNetworks(ctx context.Context, d draft) (layout ipam.Layout, kept []state.Network, err error) {
	host, err := l.Backend().Survey(ctx, l.File.Networks)
	if err != nil {
		return layout, nil, err
	}
	layout, restored, err := l.chooseCheckpoint(ctx, d, host)
	if err == nil && !restored {
		layout, kept, err = ipam.Plan(d.request, host)
	}
	if err != nil {
		return layout, nil, err
	}
	return layout, kept, l.Backend().CheckPorts(state.Specs(d.Starting(l.File)), state.Specs(d.stopping))
}

// makeNetworks plans the layout, records it, and only then makes it.
func (l *lab) makeNetworks(ctx context.Context, d draft) (ipam.Layout, error) {
	// From the survey until its networks exist, a subnet looks free to other labs.
	unlock, err := l.Runtime.Lock(ctx, "subnets")
	if err != nil {
		return ipam.Layout{}, err
	}
	defer unlock()
	for tries := 1; ; tries++ {
		layout, kept, err := l.planNetworks(ctx, d)
		if err == nil {
			err = l.Backend().RemoveNetworks(ctx, kept...)
		}
		if err == nil {
			err = l.record(ctx, layout)
		}
		if err == nil {
			err = l.Backend().EnsureNetworks(ctx, layout.Topology())
		}
		// Another user's lab does not wait for our lock.
		if !errors.Is(err, engine.ErrSubnetTaken) || tries == 5 {
			return layout, err
		}
	}
}

// record stores what is about to be made, so that a crash cannot lose it.
func (l *lab) record(ctx context.Context, layout ipam.Layout) error {
	storage, err := l.Engine.OpenStorage(ctx, l.Record.Backend.Pool)
	if err != nil {
		return err
	}
	l.Record.Backend.Pool, l.Record.Networks = storage, layout.Networks
	if l.restoring() {
		l.Record.MACSeed = l.cache.From.MACSeed
	}
	if err := l.SaveRecord(); err != nil {
		return err
	}
	if l.restoring() {
		return l.cache.Adopt(ctx, l.State, layout.Machines)
	}
	for _, record := range layout.Machines {
		if !record.HasDisk {
			if err := l.State.CreateMachine(record); err != nil {
				return err
			}
		}
	}
	return nil
}
