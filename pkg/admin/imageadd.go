package admin

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"mctl/pkg/image"
	"mctl/pkg/image/ref"
	"mctl/pkg/lab"
	"mctl/pkg/usage"
)

// AddImageOptions are the choices of an image add.
type AddImageOptions struct {
	Name     string // empty: the source's own, or for a path its file's
	Source   string
	Checksum string
	Arch     string
	Force    bool
}

// An AddedImage is one that is now in the store. Its JSON form is a contract.
type AddedImage struct {
	Name    string     `json:"name"`
	Version string     `json:"version,omitempty"`
	Kind    image.Kind `json:"kind"`
	Digest  string     `json:"sha256"`
}

// AddImage puts an image into the store. It needs neither a lab nor libvirt.
func AddImage(ctx context.Context, o lab.Options, add AddImageOptions) (AddedImage, error) {
	add.Arch = cmp.Or(add.Arch, runtime.GOARCH)
	request := image.Request{Arch: add.Arch, Refresh: add.Force, Getenv: o.Getenv, Emit: o.Emit}
	var err error
	if request.Ref, err = imageRef(o, add.Source); err != nil {
		return AddedImage{}, usage.Wrap(err)
	}
	if add.Checksum != "" {
		if request.Pin, err = ref.ParsePin(add.Checksum); err != nil {
			return AddedImage{}, usage.Wrap(err)
		}
	}
	if add.Arch != image.AMD64 && add.Arch != image.ARM64 {
		return AddedImage{}, usage.Errorf("%q is not an architecture: choose %s or %s", add.Arch, image.AMD64, image.ARM64)
	}
	if request.Ref.Kind == ref.Path {
		add.Name = cmp.Or(add.Name, ref.Stem(request.Ref.Target))
	}
	if (add.Name != "" || request.Ref.Kind == ref.Path) && !ref.IsName(add.Name) {
		return AddedImage{}, usage.Errorf("%q cannot name an image: say `mctl image add NAME SOURCE`, with a name such as golden or team/web-1.2", add.Name)
	}
	store, err := o.Store()
	if err != nil {
		return AddedImage{}, err
	}
	added, err := store.Add(ctx, add.Name, request)
	return AddedImage{cmp.Or(add.Name, request.Ref.Label()), added.Version, added.Kind, added.Digest}, err
}

// imageRef reads an image from the command line. As in a machinefile, a file
// goes before a name.
func imageRef(o lab.Options, text string) (ref.Ref, error) {
	if ref.IsIncus(text) {
		return ref.Ref{}, fmt.Errorf("%s is in Incus's own store, which `incus image` manages", text)
	}
	r, err := ref.Parse(text)
	if err != nil || r.Kind == ref.URL {
		return r, err
	}
	path := o.Abs(r.Target)
	if info, err := os.Stat(path); r.Kind == ref.Path || err == nil && !info.IsDir() {
		r.Kind, r.Target = ref.Path, filepath.Clean(path)
	}
	return r, nil
}
