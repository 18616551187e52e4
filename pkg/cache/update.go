package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"mctl/pkg/copy"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
)

// This file makes the files of a restored lab those of a built one: in the guests' synced folders, and on the host.

// sentFiles has the files of each one-way folder by their names.
type sentFiles map[string]map[string]inputs.File

func (c *Chain) keyOf(folder machinefile.Sync) string {
	return fmt.Sprintf("%s %q", c.request.Label(folder.From), folder.Exclude)
}

func (c *Chain) readSent(ctx context.Context) (sentFiles, error) {
	sent := sentFiles{}
	for _, m := range c.request.File.Machines {
		for _, folder := range m.Syncs {
			if folder.Type != machinefile.Rsync || sent[c.keyOf(folder)] != nil {
				continue
			}
			names, err := copy.SyncedNames(folder)
			if err == nil {
				sent[c.keyOf(folder)], err = c.request.Reader.ReadListed(ctx, inputs.Listing{Root: folder.From, Names: names})
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return sent, nil
}

// settleSent follows a sync. Of a file that has changed meanwhile, it is not known what the guests have.
func (c *Chain) settleSent(ctx context.Context) {
	now, err := c.readSent(ctx)
	for key, files := range c.sent {
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(files)), maps.Keys(now[key])) {
			if err != nil || files[name] != now[key][name] {
				files[name] = inputs.File{Digest: "unknown"}
			}
		}
	}
}

// NeedsUpdate reports whether the lab comes from a checkpoint that has synced folders or outputs.
func (c *Chain) NeedsUpdate() bool {
	return c.from != nil && (len(c.records[c.from.ID].outputs(c.passed)) > 0 || slices.ContainsFunc(c.request.File.Machines, func(m machinefile.Machine) bool {
		return slices.ContainsFunc(m.Syncs, func(folder machinefile.Sync) bool { return folder.Type != machinefile.VirtioFS })
	}))
}

// Outdated returns the names in a one-way folder that the host has changed, added or removed since the
// save. One is false if it only has another mode, as in a checkout with another umask.
func (c *Chain) Outdated(folder machinefile.Sync) map[string]bool {
	names, key := map[string]bool{}, c.keyOf(folder)
	then, now := c.records[c.from.ID].Sent[key], c.sent[key]
	for _, change := range inputs.CompareFiles(then, now) {
		// What a guest has brought to a shared folder before the first sync is yet to reach this host.
		if !change.IsRemoval() || !c.layers[0].Outputs.Has(c.request.Label(filepath.Join(folder.From, change.Name))) {
			names[change.Name] = !then[change.Name].HasContentOf(now[change.Name])
		}
	}
	return names
}

// SharedOutputs returns the paths of what the saved steps have changed in shared folders. The guests have those.
func (c *Chain) SharedOutputs() map[string]bool {
	paths := map[string]bool{}
	for label, o := range c.Outputs() {
		if o.Shared {
			paths[c.request.Reader.Roots().Path(label)] = true
		}
	}
	return paths
}

// isStored reports whether the checkpoint keeps a copy of an output.
func isStored(o inputs.Output) bool { return o.After.Kind == inputs.Plain && !o.Shared }

func (c *Chain) hasItsOutputs() bool {
	for _, o := range c.records[c.from.ID].outputs(len(c.from.Layers)) {
		if isStored(o) && !c.request.Reader.VersionOf(c.request.Store.Output(c.from.ID, o.After.Content)).SameContent(o.After) {
			return false
		}
	}
	return true
}

// WriteOutputs makes the changes on the host that the saved steps had made, once the guests have
// got what is Outdated.
func (c *Chain) WriteOutputs(ctx context.Context) (err error) {
	defer c.Release()
	if c.passed < len(c.layers) {
		c.settleSent(ctx)
	}
	outputs := c.Outputs()
	labels := slices.Sorted(maps.Keys(outputs))
	// What is inside a folder goes before it, and comes after it.
	removals := slices.DeleteFunc(slices.Clone(labels), func(label string) bool { return outputs[label].After.Kind != inputs.Absent })
	slices.Reverse(removals)
	for _, label := range slices.Concat(removals, labels) {
		o, path := outputs[label], c.request.Reader.Roots().Path(label)
		now := c.request.Reader.VersionOf(path)
		switch {
		case o.Shared:
		case now.SameContent(o.After):
			if o.Before.SameContent(o.After) && now.Mode != o.After.Mode { // the step has changed only that
				err = errors.Join(err, os.Chmod(path, o.After.Mode))
			}
		case !c.mayReplace(label, o, c.records[c.from.ID]):
			c.request.Emit.Warn("%s is not restored, because it has changed during this run", label)
			c.giveUp(label + " has changed")
		default:
			if failure := c.write(path, o.After, now); failure != nil {
				err = errors.Join(err, fmt.Errorf("restoring %s, which a cached step wrote: %w", label, failure))
			}
		}
	}
	return err
}

func (c *Chain) write(path string, v, now inputs.Version) error {
	if now.Kind != inputs.Absent && (v.Kind != inputs.Plain || now.Kind == inputs.Folder) {
		// A folder stays if the user has put something there.
		if err := os.Remove(path); err != nil && (v.Kind != inputs.Absent || !errors.Is(err, fs.ErrExist)) {
			return err
		}
	}
	if v.Kind == inputs.Absent {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	switch v.Kind {
	case inputs.Link:
		return os.Symlink(v.Content, path)
	case inputs.Folder:
		return errors.Join(os.Mkdir(path, 0o700), os.Chmod(path, v.Mode|0o700))
	default:
		return c.writeFile(path, v)
	}
}

func (c *Chain) writeFile(path string, v inputs.Version) error {
	source, err := os.Open(c.request.Store.Output(c.from.ID, v.Content))
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(v.Mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, source); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
