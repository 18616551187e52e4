package lab

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"mctl/pkg/copy"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
	"mctl/pkg/usage"
)

// Copy copies files and folders to machines or from them, side by side. args
// holds the sources and then the destination.
func Copy(ctx context.Context, f Folder, args []string, sudo bool) error {
	sources, to, err := copy.ParseLocations(f.Dir, args)
	if err != nil {
		return usage.Wrap(err)
	}
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	if to.Target != "" {
		return l.upload(ctx, sources, to, sudo)
	}
	return l.download(ctx, sources, to.Path, sudo)
}

func (l *Lab) upload(ctx context.Context, sources []copy.Location, to copy.Location, sudo bool) error {
	var paths []string
	for _, source := range sources {
		if err := copy.CheckSource(source.Path); err != nil {
			return usage.Wrap(err)
		}
		paths = append(paths, source.Path)
	}
	chosen, err := l.running(ctx, []string{to.Target})
	if len(chosen) == 0 {
		return err
	}
	return l.copyEach(ctx, chosen, sudo, func(ctx context.Context, _ string, g copy.Guest) error {
		return g.Upload(ctx, paths, to.Path)
	})
}

func (l *Lab) download(ctx context.Context, sources []copy.Location, to string, sudo bool) error {
	var targets []string
	for _, source := range sources {
		targets = append(targets, source.Target)
	}
	chosen, err := l.running(ctx, targets)
	if len(chosen) == 0 {
		return err
	}
	paths := map[string][]string{} // by machine
	for _, source := range sources {
		machines, _ := l.Choose([]string{source.Target}) // running has checked it
		for _, m := range machines {
			paths[m.Name] = append(paths[m.Name], source.Path)
		}
	}
	// A group gets folders even while it has one machine, so that the layout does
	// not change with a count.
	apart := slices.ContainsFunc(targets, func(target string) bool { return target != chosen[0].Name }) || len(chosen) > 1
	return l.copyEach(ctx, chosen, sudo, func(ctx context.Context, name string, g copy.Guest) error {
		if apart {
			return g.DownloadApart(ctx, paths[name], to, name)
		}
		return g.DownloadAll(ctx, paths[name], to)
	})
}

func (l *Lab) copyEach(ctx context.Context, machines []plan.Machine, sudo bool, work func(ctx context.Context, name string, g copy.Guest) error) error {
	err := l.onEach(ctx, plan.Names(machines), "copied", l.Emit, func(ctx context.Context, name string, login overSSH) error {
		return login(func(client *ssh.Client) error {
			return work(ctx, name, copy.Guest{Client: client, User: l.Machine(name).Record.User, Privileged: sudo})
		})
	}).Err()
	err = cmp.Or(ctx.Err(), err)
	if err == nil || ctx.Err() != nil {
		return err
	}
	text := "the copy failed:\n" + err.Error()
	if errors.Is(err, copy.ErrDenied) && !sudo {
		text += "\nWith --sudo it has root's rights in the guest."
	}
	return errors.New(strings.ReplaceAll(text, "\n", "\n  "))
}
