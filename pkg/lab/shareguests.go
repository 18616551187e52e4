package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"mctl/pkg/copy"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/share"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/step/ansible"
)

// Sharing returns those of the machines that have folders of type shared.
func Sharing(file *machinefile.Lab, machines []string) []string {
	return slices.DeleteFunc(slices.Clone(machines), func(name string) bool { return len(foldersOf(file, name, machinefile.Shared)) == 0 })
}

// Share brings the shared folders of running machines and of the host into line. It waits for a guest
// that does not answer to be ready again, since a step may have told it to reboot. The caller holds the
// lab's lock.
func Share(ctx context.Context, open *Workspace, machines []string) error {
	l := reader{open, open.Guests()}
	_, silent, err := l.share(ctx, machines, false)
	if len(silent) > 0 && !slices.ContainsFunc(silent, func(name string) bool { return l.guests.AwaitReady(ctx, name) != nil }) {
		_, _, err = l.share(ctx, machines, false)
	}
	if err != nil && ctx.Err() == nil {
		return syncError{err}
	}
	return ctx.Err()
}

// TakeBack brings what guests that are about to stop have written to their shared folders to the host.
// parting is as in share.Exchange.
func TakeBack(ctx context.Context, open *Workspace, machines []string, parting bool) error {
	_, _, err := reader{open, open.Guests()}.share(ctx, machines, parting)
	return err
}

// share returns how many files it has changed, and the machines that it could not reach.
func (l reader) share(ctx context.Context, machines []string, parting bool) (changed int, silent []string, err error) {
	if machines = Sharing(l.File, machines); len(machines) == 0 {
		return 0, nil, nil
	}
	// Not the lab's lock, which a hook's `mctl sync` could not get, and which each instance has to itself.
	unlock, err := l.Runtime.Lock(ctx, fmt.Sprintf("share-%.8x", sha256.Sum256([]byte(l.File.Dir))))
	if err != nil {
		return 0, nil, err
	}
	defer unlock()
	x := share.Exchange{Protected: protect(ctx, l.File, l.Environ), Parting: parting, Emit: l.Emit}
	x.Replaced = filepath.Join(state.At(l.File.Dir).Path(), "replaced")
	authors := filepath.Join(state.At(l.File.Dir).Path(), "authors.json")
	if x.Authors, err = share.LoadAuthors(authors, l.State.Name()); err != nil {
		return 0, nil, err
	}
	var images []string // which are large, and of no use to a guest
	for _, m := range l.File.Machines {
		images = append(images, m.Image)
	}
	images = slices.Compact(images)
	var connections []*connection
	for _, name := range machines {
		record, err := l.State.Machine(name)
		if err != nil {
			return 0, nil, err
		}
		c := &connection{guests: l.guests, machine: name}
		defer c.close()
		connections = append(connections, c)
		config, _ := l.File.Machine(name)
		for _, folder := range foldersOf(l.File, name, machinefile.Shared) {
			x.Members = append(x.Members, share.Member{
				Machine: name, User: record.User, Life: record.UUID, Restored: record.Checkpoint != "",
				Folder: copy.Without(folder, images), Folders: config.Syncs, Run: c.run,
			})
		}
	}
	changed, err = x.Run(ctx)
	for _, c := range connections {
		if c.failed {
			silent = append(silent, c.machine)
		}
	}
	return changed, silent, err
}

// loginLimit is short, because halt and destroy wait that long for a guest that hangs.
const loginLimit = 30 * time.Second

// A connection logs in to a machine when it is first needed, and runs one command at a time.
type connection struct {
	guests  guest.Lab
	machine string

	turn   sync.Mutex
	client *ssh.Client
	failed bool
}

func (c *connection) run(ctx context.Context, command ssh.Command) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	err := c.guests.During(ctx, c.machine, func(ctx context.Context) (err error) {
		if c.client == nil {
			limited, cancel := context.WithTimeout(ctx, loginLimit)
			defer cancel()
			if c.client, err = c.guests.Login(limited, c.machine); err != nil {
				return fmt.Errorf("cannot log in: %w", err)
			}
		}
		return c.client.Run(ctx, command)
	})
	if err != nil && !errors.As(err, new(*ssh.ExitError)) {
		c.failed = ctx.Err() == nil
		c.close()
	}
	return err
}

func (c *connection) close() {
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

// protect returns the files that a lab has the host run.
func protect(ctx context.Context, file *machinefile.Lab, environ []string) *share.Protected {
	p := share.NewProtected(file.Dir)
	stem := strings.TrimSuffix(strings.TrimSuffix(file.File, ".yaml"), ".yml")
	p.AddPaths(append(file.Sources(), stem+".local.yaml", stem+".local.yml")...)
	for _, hook := range file.Hooks {
		if !hook.InGuest {
			p.AddCommand(hook.Command)
		}
	}
	plays := []machinefile.Ansible{file.Ansible} // for `mctl play`
	for _, step := range slices.Concat(file.Steps, file.Verify) {
		if step.Local != nil {
			p.AddCommand(step.Local.Command)
		} else if step.Ansible != nil {
			plays = append(plays, *step.Ansible)
		}
	}
	for _, play := range plays {
		run := ansible.Run{Ansible: play, Dir: file.Dir, Environ: environ}
		p.AddPaths(append(run.Files(), run.SearchedFolders()...)...)
		if filepath.IsAbs(play.Command) {
			p.AddPaths(play.Command)
		}
		for _, playbook := range play.Playbooks {
			p.AddPlaybook(playbook)
		}
	}
	asked := map[string]bool{}
	for _, m := range file.Machines {
		for _, folder := range foldersOf(file, m.Name, machinefile.Shared) {
			if !asked[folder.From] {
				asked[folder.From] = true
				p.AddGitHooks(ctx, folder.From, environ)
			}
		}
	}
	return p
}

// shareInterval is how long a watch rests between two exchanges. Only asking a guest shows its changes.
const shareInterval = 2 * time.Second

// keepShared exchanges the shared folders until ctx ends. It reports a failure once while it lasts.
func (l reader) keepShared(ctx context.Context, machines []string) error {
	l.Emit.Notice("watching the shared folders of %s; Ctrl-C ends it", strings.Join(machines, ", "))
	for last := ""; ; {
		changed, _, err := l.share(ctx, machines, false)
		if err == nil {
			last = ""
		} else if ctx.Err() == nil && err.Error() != last {
			last = err.Error()
			l.Emit.Warn("%s", last)
		}
		if changed > 0 && err == nil {
			l.Emit.Notice("the shared folders are up to date")
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(shareInterval):
		}
	}
}
