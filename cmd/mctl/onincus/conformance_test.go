//go:build realincus

package onincus

import (
	"os"
	"testing"

	"mctl/pkg/connect"
	"mctl/pkg/engine"
	"mctl/pkg/engine/enginetest"
	"mctl/pkg/event"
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
