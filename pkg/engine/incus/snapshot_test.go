package incus

import (
	"testing"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
)

func TestZFSGoesBackOnlyToTheLatestSnapshot(t *testing.T) {
	all := []engine.Snapshot{{Name: "old", Taken: time.Unix(1, 0)}, {Name: "new", Taken: time.Unix(2, 0)}}
	zfs, removing := api.Pool{Driver: "zfs"}, api.Pool{Driver: "zfs", Config: api.Config{"volume.zfs.remove_snapshots": "true"}}
	if why := inTheWay(zfs, all, all[0]); why != `ZFS goes back only to the latest snapshot: delete "new" first` {
		t.Errorf("got %q", why)
	}
	if why := inTheWay(zfs, all, all[1]) + inTheWay(removing, all, all[0]) + inTheWay(api.Pool{Driver: "btrfs"}, all, all[0]); why != "" {
		t.Errorf("got %q", why)
	}
}
