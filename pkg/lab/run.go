package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"mctl/pkg/barrier"
	"mctl/pkg/boot"
	"mctl/pkg/event"
	"mctl/pkg/hook"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/provision"
	"mctl/pkg/state"
)

// How long a run waits for a running machine that it was not asked about.
const (
	bystanderLimit        = time.Minute
	unreadyBystanderLimit = 10 * time.Second
)

// A NotReadyError says that a machine did not become ready.
type NotReadyError struct{ Err error }

func (e NotReadyError) Error() string { return e.Err.Error() }
func (e NotReadyError) Unwrap() error { return e.Err }

// A run is one pass through the phases.
type run struct {
	*Lab
	shared          boot.Site             // set by boot
	warm            map[string]*boot.Warm // by machine; set by warmUp
	started, lapped time.Time
	timings         []event.Timing
	steps           int
	folder          state.Run // zero until the run has something to record
}

func (l *Lab) newRun() *run {
	now := time.Now()
	return &run{Lab: l, started: now, lapped: now}
}

func (r *run) lap(name string) {
	r.timings = append(r.timings, event.Timing{Name: name, Elapsed: time.Since(r.lapped)})
	r.lapped = time.Now()
}

func (r *run) ensureFolder() (_ state.Run, err error) {
	if r.folder == (state.Run{}) {
		r.folder, err = r.dir.NewRun(r.started)
	}
	return r.folder, err
}

// site returns what the machines share, as it stands.
func (l *Lab) site(ctx context.Context) (boot.Site, error) {
	site := boot.Site{Hypervisor: l.hv, Owner: l.owner(), Fabric: l.fabric, Layout: l.layout(), State: l.dir, Emit: l.Emit}
	var err error
	if site.Platform, err = l.hv.Platform(ctx, l.file.Libvirt.Accel); err != nil {
		return site, err
	}
	site.Pool, err = l.hv.Pool(ctx, l.record.Backend.Pool)
	return site, err
}

func (r *run) phase(name, goal string, site boot.Site, limit int) boot.Phase {
	return boot.Phase{Name: name, Goal: goal, Limit: cmp.Or(limit, boot.DefaultLimit(site.Platform)), Emit: r.Emit}
}

// boot takes the targets to ready, starting them if it may. The lab's other
// running machines are checked with them, so that they learn of new neighbours
// and the inventory is whole.
func (r *run) boot(ctx context.Context, site boot.Site, targets []string, start bool, limit int) (barrier.Roster, error) {
	phase := r.phase("check", "ready", site, limit)
	if start {
		phase.Name = "boot"
	}
	r.shared = site
	planned := map[string]state.Machine{}
	for _, record := range site.Layout.Machines {
		planned[record.Name] = record
	}
	for _, config := range r.file.Machines {
		found, targeted := r.machine(config.Name), slices.Contains(targets, config.Name)
		m := boot.Machine{Site: site, Config: config, Record: planned[config.Name], Found: found.state, Warm: r.warm[config.Name], CheckClock: targeted && start}
		task := boot.Task{Name: config.Name, Quiet: !targeted}
		switch {
		case targeted && start:
			task.After = slices.DeleteFunc(slices.Clone(config.DependsOn), func(name string) bool { return !slices.Contains(targets, name) })
			if found.state != hypervisor.Running {
				if _, err := r.ensureFolder(); err != nil {
					return barrier.Roster{}, err
				}
			}
		case targeted && !found.reachable():
			task.Run = func(context.Context, func(string)) (barrier.Host, error) { return barrier.Host{}, found.unreachable() }
		case targeted:
		case !found.reachable():
			continue
		case found.record.Ready:
			m.Config.BootTimeout = min(config.BootTimeout, bystanderLimit)
		default:
			m.Config.BootTimeout = min(config.BootTimeout, unreadyBystanderLimit)
		}
		if task.Run == nil {
			var err error
			if m.SharedKeys, err = r.sharedKeys(ctx, config, m.Record); err != nil {
				return barrier.Roster{}, err
			}
			task.Run = m.Up
			if targeted && start {
				task.Run = func(ctx context.Context, stage func(string)) (barrier.Host, error) {
					return r.bootWithHooks(ctx, m, stage)
				}
			}
		}
		phase.Tasks = append(phase.Tasks, task)
	}
	roster := phase.Run(ctx)
	for _, failure := range roster.Failures() {
		if !slices.Contains(targets, failure.Name) && ctx.Err() == nil {
			line, _, _ := strings.Cut(failure.Err.Error(), "\n")
			r.warn("going on without %s", strings.Replace(line, failure.Name, failure.Name+", which", 1))
		}
	}
	return roster, ctx.Err()
}

// refreshGuests brings the running guests' neighbours and clocks up to date. One
// that fails is only a warning.
func (l *Lab) refreshGuests(ctx context.Context) error {
	if err := l.reread(ctx); err != nil {
		return err
	}
	site, err := l.site(ctx)
	if err == nil {
		_, err = l.newRun().boot(ctx, site, nil, false, sideBySide)
	}
	return err
}

// awaitReady takes a running machine through the readiness checks once more.
func (r *run) awaitReady(ctx context.Context, name string) error {
	record, err := r.dir.Machine(name)
	if err != nil {
		return err
	}
	config, _ := r.file.Machine(name)
	_, err = boot.Machine{Site: r.shared, Config: config, Record: record, Found: hypervisor.Running}.Up(ctx, func(string) {})
	return err
}

// failures returns why targets are not ready.
func failures(roster barrier.Roster, targets []string) []error {
	var failed []error
	for _, failure := range roster.Failures() {
		if slices.Contains(targets, failure.Name) {
			failed = append(failed, failure.Err)
		}
	}
	return failed
}

// mayGoOn reports whether the ready targets are to be provisioned.
func (r *run) mayGoOn(roster barrier.Roster, targets []string, keepGoing bool) bool {
	failed := len(failures(roster, targets))
	if failed > 0 && failed < len(targets) && !keepGoing && len(r.file.Steps) > 0 {
		r.notice("nothing is provisioned while a machine is not ready; --keep-going provisions the others")
	}
	return failed == 0 || (keepGoing && failed < len(targets))
}

func (r *run) provision(ctx context.Context, roster barrier.Roster, targets []string, choice provision.Choice) error {
	timings, err := provision.Phase{
		Choice: choice, Lab: r.file, State: r.dir, Targets: targets, Folder: r.ensureFolder,
		Login: r.login, AwaitReady: r.awaitReady, Watch: watcher{r.Lab}, Relocate: r.relocate,
		Runtime: r.runtime, Environ: r.Environ, Terminal: r.Terminal, Color: r.Color, Emit: r.Emit,
	}.Run(ctx, roster)
	r.timings, r.steps = append(r.timings, timings...), len(timings)
	if r.steps > 0 {
		r.relocate(ctx, roster) // for `mctl status`
	}
	if err != nil || r.steps == 0 || choice.ChangesNothing() {
		return err
	}
	return r.labHooks(ctx, machinefile.AfterProvision, roster, targets)
}

// finish sums the run up, and returns its error.
func (r *run) finish(ctx context.Context, roster barrier.Roster, targets []string, stepErr error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failed := failures(roster, targets)
	outcome := countMachines(len(targets)) + " ready"
	if len(failed) > 0 {
		outcome = fmt.Sprintf("%d of %s", len(targets)-len(failed), outcome)
	}
	switch {
	case errors.As(stepErr, new(*hook.Error)):
		outcome += ", a hook failed"
	case stepErr != nil:
		outcome += ", provisioning failed"
	case r.steps > 0:
		outcome += " and provisioned"
	}
	total := time.Since(r.started)
	r.Emit(event.Event{Kind: event.Summary, Message: outcome, Elapsed: total, Timings: r.timings})

	if r.folder != (state.Run{}) {
		timings := state.Timings{Total: total.Seconds(), Parts: map[string]float64{}, Machines: map[string]float64{}}
		for _, t := range r.timings {
			timings.Parts[t.Name] = t.Elapsed.Seconds()
		}
		for _, host := range roster.Hosts() {
			timings.Machines[host.Name] = host.Elapsed.Seconds()
		}
		if err := r.folder.SaveTimings(timings); err != nil {
			r.warn("%v", err)
		}
	}
	err := errors.Join(append(failed, stepErr)...)
	// A machine that only its hook held up, or another's, is the hook's failure.
	if slices.ContainsFunc(failed, func(err error) bool { return !heldUp(err) }) {
		return NotReadyError{err}
	}
	return err
}
