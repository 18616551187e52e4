package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/barrier"
	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/provision"
	"mctl/pkg/transfer"
)

// A syncError says that folders did not reach their machines. It counts as the
// failure of a step.
type syncError struct{ err error }

func (e syncError) Error() string {
	return fmt.Sprintf("the sync failed:\n  %s\n  `mctl sync` tries again.", strings.ReplaceAll(e.err.Error(), "\n", "\n  "))
}

func (e syncError) Unwrap() error { return &provision.StepError{Step: "sync", Err: e.err} }

// rsynced returns a machine's folders of type rsync.
func (l *Lab) rsynced(name string) []machinefile.Sync {
	config, _ := l.file.Machine(name)
	return slices.DeleteFunc(slices.Clone(config.Syncs), func(s machinefile.Sync) bool { return s.Type != machinefile.Rsync })
}

// syncing returns those of the machines that have folders of type rsync.
func (l *Lab) syncing(machines []string) []string {
	return slices.DeleteFunc(slices.Clone(machines), func(name string) bool { return len(l.rsynced(name)) == 0 })
}

// checkSync finds what this host lacks for the targets' folders of type rsync.
func (l *Lab) checkSync(targets []string) error {
	targets = l.syncing(targets)
	if len(targets) == 0 {
		return nil
	}
	for _, name := range targets {
		for _, folder := range l.rsynced(name) {
			if err := transfer.CheckFolder(folder.From); err != nil {
				return usage(err)
			}
		}
	}
	return transfer.CheckRsync()
}

// sync sends their folders of type rsync to the targets that are ready.
func (r *run) sync(ctx context.Context, roster barrier.Roster, targets []string) error {
	hosts := roster.Hosts()
	targets = slices.DeleteFunc(r.syncing(targets), func(name string) bool {
		return !slices.ContainsFunc(hosts, func(h barrier.Host) bool { return h.Name == name })
	})
	if len(targets) == 0 {
		return nil
	}
	defer r.lap("sync")
	return r.syncOnce(ctx, targets)
}

// Sync sends their folders of type rsync to running machines. With watch it
// goes on doing so after each change, until ctx ends. It takes no lock.
func (l *Lab) Sync(ctx context.Context, targets []string, watch bool) error {
	chosen, err := l.running(ctx, targets)
	if err != nil {
		return err
	}
	targets = l.syncing(names(chosen))
	if err := l.checkSync(targets); err != nil {
		return err
	}
	switch {
	case len(targets) == 0:
		l.notice("nothing to sync: no folder of type rsync goes to %s", strings.Join(names(chosen), ", "))
		return nil
	case watch:
		return l.keepSynced(ctx, targets)
	}
	return l.syncOnce(ctx, targets)
}

func (l *Lab) syncOnce(ctx context.Context, machines []string) error {
	l.Emit(event.Event{Kind: event.Phase, Name: "sync", Machines: machines})
	failed := l.visitEach(ctx, l.Emit, machines, "synced", func(ctx context.Context, i int) error {
		return l.send(ctx, machines[i], l.rsynced(machines[i]))
	})
	err := joinByMachine(ctx, machines, failed)
	if err != nil && ctx.Err() == nil {
		return syncError{err}
	}
	return err
}

// send syncs folders to a machine, in order. It reads the machine's record
// anew, because a restart may have moved its port. Any goroutine may call it.
func (l *Lab) send(ctx context.Context, name string, folders []machinefile.Sync) error {
	record, err := l.dir.Machine(name)
	if err != nil {
		return err
	}
	m := machine{name: name, record: record}
	if !m.made() {
		return m.unreachable()
	}
	m.record = l.fabric.LocateSSH(ctx, record)
	endpoint := l.host(m).SSH
	path, err := l.dir.SaveSSHConfig(name, endpoint.Config(name))
	if err != nil {
		return err
	}
	config, _ := l.file.Machine(name)
	rsync := transfer.Rsync{Config: path, Alias: name, User: endpoint.User, Folders: config.Syncs, Environ: l.Environ}
	for _, folder := range folders {
		if err := rsync.Sync(ctx, folder); err != nil {
			return err
		}
	}
	return nil
}

// A watched is a folder of the host, and where it goes. The machines share its
// watch, of which a host has few.
type watched struct {
	from     string
	exclude  []string
	machines []string
	folders  []machinefile.Sync // one for each of machines
}

func (l *Lab) watchList(machines []string) []watched {
	var all []watched
	for _, name := range machines {
		for _, folder := range l.rsynced(name) {
			i := slices.IndexFunc(all, func(w watched) bool { return w.from == folder.From && slices.Equal(w.exclude, folder.Exclude) })
			if i < 0 {
				i, all = len(all), append(all, watched{from: folder.From, exclude: folder.Exclude})
			}
			all[i].machines, all[i].folders = append(all[i].machines, name), append(all[i].folders, folder)
		}
	}
	return all
}

func (l *Lab) keepSynced(ctx context.Context, machines []string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, w := range l.watchList(machines) {
		l.notice("watching %s; Ctrl-C ends it", w.from)
		group.Go(func() error {
			return transfer.Watch(ctx, w.from, w.exclude, func() bool {
				failed := l.visitEach(ctx, l.Emit, w.machines, "synced", func(ctx context.Context, i int) error {
					return l.send(ctx, w.machines[i], w.folders[i:i+1])
				})
				return joinByMachine(ctx, w.machines, failed) == nil
			})
		})
	}
	return group.Wait()
}
