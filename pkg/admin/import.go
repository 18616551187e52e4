package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/renameio/v2"

	"mctl/pkg/image"
	"mctl/pkg/image/ref"
	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/usage"
	"mctl/pkg/vagrantfile"
)

// ImportOptions say which Vagrantfile to import.
type ImportOptions struct {
	Source string // a Vagrantfile or its folder; empty for the nearest
	Force  bool
	Output io.Writer // for what the Vagrantfile prints
}

// Imported tells what Import has written.
type Imported struct {
	File     string             `json:"file"`
	Machines []string           `json:"machines"`
	Notes    []vagrantfile.Note `json:"notes"`
}

// Import writes a machinefile for a Vagrantfile, beside it unless one is named.
func Import(ctx context.Context, o lab.Options, request ImportOptions) (Imported, error) {
	source, err := findVagrantfile(o, request.Source)
	if err != nil {
		return Imported{}, usage.Wrap(err)
	}
	target, err := importTarget(o, source)
	if err != nil {
		return Imported{}, usage.Wrap(err)
	}
	refuseOverwrite := func() error {
		if _, err := os.Lstat(target); err == nil && !request.Force {
			return usage.Errorf("%s exists: replace it with --force, or name another file with --file", target)
		}
		return nil
	}
	if err := refuseOverwrite(); err != nil {
		return Imported{}, err
	}
	result, err := vagrantfile.Import(ctx, vagrantfile.Options{
		File: source, Dir: filepath.Dir(target),
		Environ: o.Environ, LookupEnv: o.LookupEnv, Terminal: o.Terminal, Output: request.Output,
		FindBox: func(name string) vagrantfile.Box { return findBox(o, name) },
	})
	if _, itsFault := errors.AsType[vagrantfile.Error](err); itsFault {
		return Imported{}, usage.Errorf("%w\n  No machinefile was written.", err)
	}
	// The Vagrantfile may have waited long for an answer.
	if err = errors.Join(err, refuseOverwrite()); err != nil {
		return Imported{}, err
	}
	return Imported{target, result.Machines, result.Notes}, renameio.WriteFile(target, result.Text, 0o666)
}

func findBox(o lab.Options, name string) vagrantfile.Box {
	r, malformed := ref.Parse(name)
	store, err := o.Store()
	substitute, _ := image.SubstituteFor(r.Target)
	nearest, _ := image.Nearest(r.Target)
	onHost := malformed == nil && err == nil && store.Has(image.Request{Ref: r, Arch: runtime.GOARCH, Getenv: o.Getenv, Emit: o.Emit})
	return vagrantfile.Box{OnHost: onHost, Substitute: substitute.Name, Same: substitute.Same, Nearest: cmp.Or(nearest.Name, image.Default)}
}

func findVagrantfile(o lab.Options, named string) (path string, err error) {
	path = o.Abs(named)
	if named == "" {
		path, err = vagrantfile.Find(o.Dir)
	}
	if err != nil {
		return "", err
	}
	if inside, found := vagrantfile.In(path); found {
		path = inside
	}
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return "", fmt.Errorf("there is no Vagrantfile at %s", path)
	}
	return inRealFolder(path)
}

func importTarget(o lab.Options, source string) (string, error) {
	dir := filepath.Dir(source)
	if o.Machinefile == "" {
		if found, err := machinefile.Find(dir); err == nil && filepath.Dir(found) == dir {
			return found, nil
		}
		return filepath.Join(dir, "machinefile.yaml"), nil
	}
	target, err := inRealFolder(o.Abs(o.Machinefile))
	if target == source {
		return "", errors.New("--file names the machinefile to write, not the Vagrantfile; give that as an argument")
	}
	return target, err
}

// inRealFolder resolves the links above a file, so that paths can be made
// relative to it.
func inRealFolder(path string) (string, error) {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}
