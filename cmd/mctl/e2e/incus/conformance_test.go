//go:build realincus

package incus

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"mctl/pkg/connect"
	"mctl/pkg/engine"
	"mctl/pkg/engine/enginetest"
	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

func TestIncusConformsToTheContractOfAnEngine(t *testing.T) {
	soakOnly(t)
	sh(t, "sh", "-ec", `
		CGO_ENABLED=0 go build -buildvcs=false -o "$0/rootfs/sbin/init" ./testdata/idle
		cd "$0"
		mkdir rootfs/dev rootfs/proc rootfs/sys
		echo '{architecture: x86_64, creation_date: 1}' >metadata.yaml
		tar -cf idle.tar metadata.yaml rootfs
		incus image import --quiet idle.tar --alias idle`, t.TempDir())
	t.Cleanup(func() { incus(t, "image", "delete", "idle") })
	enginetest.RunWithContainers(t, "idle", func(t *testing.T) engine.Engine {
		e, err := connect.Engines{}.Open(t.Context(), engine.Request{URI: "incus://rig", Runtime: state.Runtime(t.TempDir()), Getenv: os.Getenv, Emit: event.Discard})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(e.Close)
		return e
	})
}

func TestOnlyTheImagesThatMctlUploadedAreItsOwn(t *testing.T) {
	soakOnly(t)
	ctx, digest := t.Context(), strings.Repeat("ab", 32)
	// What `incus publish` makes of a lab's VM has the properties of that VM's image.
	sh(t, "sh", "-ec", `cd "$0"; mkdir rootfs
		echo "{architecture: x86_64, creation_date: 1700000000, properties: {mctl.digest: $1}}" >metadata.yaml
		tar -cf published.tar metadata.yaml rootfs
		incus image import --quiet published.tar --alias published`, t.TempDir(), digest)
	t.Cleanup(func() { incus(t, "image", "delete", "published") })
	e, err := connect.Engines{}.Open(ctx, engine.Request{URI: "incus://rig", Runtime: state.Runtime(t.TempDir()), Getenv: os.Getenv, Emit: event.Discard})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	lab := e.Lab(engine.Label{ID: "0123456789ab", Slug: "upload"})
	name, err := lab.EnsureImage(ctx, "vm", engine.Image{Digest: digest, Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("QFI\xfb")), nil }})
	if err := errors.Join(err, lab.Remove(ctx, model.Spec{Name: "vm"}, nil), lab.RemoveNetworks(ctx)); err != nil {
		t.Fatal(err)
	}
	contains(t, incus(t, "image", "info", name), "Type: virtual-machine")
	copies, err := e.Images(ctx)
	if err != nil || len(copies) != 1 || copies[0].Name != name {
		t.Fatalf("got %+v, %v", copies, err)
	}
	if err := copies[0].Remove(ctx); err != nil {
		t.Error(err)
	}
}
