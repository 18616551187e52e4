package incus

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
	"mctl/pkg/usage"
)

// snapshotKey holds an engine.Snapshot. It is set on the instance, whose settings the snapshot then keeps.
const snapshotKey = "user.mctl.snapshot"

func (l lab) TakeSnapshot(ctx context.Context, m model.Spec, s engine.Snapshot) error {
	text := s.Describe()
	return l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		if _, err := api.Get[api.Snapshot](ctx, l.e.api, l.path(m, "snapshots", engine.SnapshotName(s.ID))); !api.IsNotFound(err) {
			return err
		}
		// Incus makes the change, and then fails to tell the agent of a VM that is paused.
		if failure := l.e.update(ctx, i.Name, func(settings *api.Settings) {
			settings.Config[snapshotKey] = text
			removeHostKeys(settings) // a snapshot's settings can never be changed
		}); failure != nil {
			if now, _ := l.instance(ctx, m); now.Config[snapshotKey] != text {
				return failure
			}
		}
		return api.Change(ctx, l.e.api, http.MethodPost, l.path(m, "snapshots"), api.Snapshot{Name: engine.SnapshotName(s.ID)})
	})
}

func (l lab) Snapshots(ctx context.Context, m model.Spec) ([]engine.Snapshot, error) {
	descriptions := map[string]string{}
	if err := l.ifCreated(ctx, m, func(ctx context.Context, _ api.Instance) error {
		listed, err := api.List[api.Snapshot](ctx, l.e.api, l.path(m, "snapshots"))
		for _, one := range listed {
			descriptions[one.Name] = one.Config[snapshotKey]
		}
		return err
	}); err != nil {
		return nil, err
	}
	return engine.ReadSnapshots(descriptions)
}

func (l lab) checkRevert(ctx context.Context, m model.Spec, s engine.Snapshot) error {
	pool, err := l.e.findPool(ctx, l.label.Storage)
	if err != nil {
		return err
	}
	all, err := l.Snapshots(ctx, m)
	if why := inTheWay(pool, all, s); why != "" {
		return usage.Errorf("%s cannot go back to %q: %s", m.Name, s.Name, why)
	}
	return err
}

// inTheWay names the snapshots that keep a pool from going back to one.
func inTheWay(pool api.Pool, all []engine.Snapshot, wanted engine.Snapshot) string {
	var later []string
	for _, s := range all {
		if s.Taken.After(wanted.Taken) {
			later = append(later, strconv.Quote(s.Name))
		}
	}
	if pool.Driver != "zfs" || pool.Config["volume.zfs.remove_snapshots"] == "true" || len(later) == 0 {
		return ""
	}
	return "ZFS goes back only to the latest snapshot: delete " + strings.Join(later, ", ") + " first"
}

func (l lab) Revert(ctx context.Context, m model.Spec, s engine.Snapshot) error {
	return l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		if _, err := api.Get[api.Snapshot](ctx, l.e.api, l.path(m, "snapshots", engine.SnapshotName(s.ID))); err != nil {
			return err
		}
		if err := l.stop(ctx, i); err != nil {
			return err
		}
		if err := l.StopForwarder(ctx, m); err != nil {
			return err
		}
		return api.Change(ctx, l.e.api, http.MethodPut, l.path(m), struct {
			Restore string `json:"restore"`
		}{engine.SnapshotName(s.ID)})
	})
}

func (l lab) DeleteSnapshot(ctx context.Context, m model.Spec, id string) error {
	return l.ifCreated(ctx, m, func(ctx context.Context, _ api.Instance) error {
		return l.e.api.Delete(ctx, l.path(m, "snapshots", engine.SnapshotName(id)))
	})
}
