package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	sources, to, err := parseLocations(f.Dir, args)
	if err != nil {
		return usage.Wrap(err)
	}
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	if to.target != "" {
		return l.upload(ctx, sources, to, sudo)
	}
	return l.download(ctx, sources, to.path, sudo)
}

func (l reader) upload(ctx context.Context, sources []location, to location, sudo bool) error {
	var paths []string
	for _, source := range sources {
		if err := copy.CheckSource(source.path); err != nil {
			return usage.Wrap(err)
		}
		paths = append(paths, source.path)
	}
	chosen, err := l.running(ctx, []string{to.target})
	if len(chosen) == 0 {
		return err
	}
	return l.copyEach(ctx, chosen, sudo, func(ctx context.Context, _ string, g copy.Guest) error {
		return g.Upload(ctx, paths, to.path)
	})
}

func (l reader) download(ctx context.Context, sources []location, to string, sudo bool) error {
	var targets []string
	for _, source := range sources {
		targets = append(targets, source.target)
	}
	chosen, err := l.running(ctx, targets)
	if len(chosen) == 0 {
		return err
	}
	paths := map[string][]string{} // by machine
	for _, source := range sources {
		machines, _ := l.Choose([]string{source.target}) // running has checked it
		for _, m := range machines {
			paths[m.Name] = append(paths[m.Name], source.path)
		}
	}
	// A group gets folders even while it has one machine, so that the layout does
	// not change with a count.
	apart := slices.ContainsFunc(targets, func(target string) bool { return target != chosen[0].Name }) || len(chosen) > 1
	return l.copyEach(ctx, chosen, sudo, func(ctx context.Context, name string, g copy.Guest) error {
		to := to
		if apart {
			// An earlier download may have left a link here.
			to = filepath.Join(to, name)
			if info, err := os.Lstat(to); err == nil && info.Mode().Type() == fs.ModeSymlink {
				return fmt.Errorf("%s is a link, and nothing is written through one: remove it", to)
			}
		}
		if apart || len(sources) > 1 {
			to += "/"
		}
		for _, path := range paths[name] {
			if err := g.Download(ctx, path, to); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l reader) copyEach(ctx context.Context, machines []plan.Machine, sudo bool, work func(ctx context.Context, name string, g copy.Guest) error) error {
	err := l.onEach(ctx, plan.Names(machines), "copied", l.Emit, func(ctx context.Context, name string) error {
		return l.overSSH(ctx, name, func(client *ssh.Client) error {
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
