package enginetest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"

	"mctl/pkg/engine"
	"mctl/pkg/fault"
	"mctl/pkg/guest/guesttest"
	"mctl/pkg/model"
	"mctl/pkg/usage"
)

func (l lab) Capabilities() engine.Capabilities {
	return engine.Capabilities{
		Suspend: l.suspend, SetFaults: l.setFaults, LimitDisks: l.limitDisks, SeparateNetworks: l.e.SeparateNetworks,
		Snapshotter: l, SnapshotMemory: true, CheckSnapshot: l.checkSnapshot,
		Saver: l, Cloner: l, Copier: l, Exporter: l, Mover: l,
	}
}

type snapshot struct {
	engine.Snapshot
	files guesttest.Files
	spec  engine.Definition
}

func (l lab) suspend(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, "suspend", m, model.Suspended, model.Running, model.Paused)
}

// setFaults has nothing to spoil, as guests in memory send nothing to each other.
func (l lab) setFaults(ctx context.Context, _ model.Topology, faults []fault.Fault) error {
	return l.e.change(ctx, fmt.Sprint("faults ", faults), func() error { return nil })
}

func (l lab) limitDisks(ctx context.Context, m model.Spec, rate model.Size) error {
	return l.e.change(ctx, fmt.Sprint("limit ", m.Name, " to ", int64(rate)), func() error { return nil })
}

func (l lab) Pause(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, "pause", m, model.Paused, model.Running)
}

func (l lab) Unpause(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, "unpause", m, model.Running, model.Paused)
}

func (l lab) checkSnapshot(ctx context.Context, machines []model.Spec) (refusals error) {
	for _, m := range machines {
		if current, _ := l.State(ctx, m); current == model.Suspended {
			refusals = errors.Join(refusals, fmt.Errorf("%s cannot be saved: it is suspended: resume it first", m.Name))
		}
	}
	return usage.Wrap(refusals)
}

func (m *machine) snapshot(id string) int {
	return slices.IndexFunc(m.snapshots, func(s snapshot) bool { return s.ID == id })
}

func (l lab) TakeSnapshot(ctx context.Context, record model.Spec, s engine.Snapshot) error {
	return l.on(ctx, "snapshot", record, func(m *machine) error {
		if m.snapshot(s.ID) < 0 {
			m.snapshots = append(m.snapshots, snapshot{s, maps.Clone(l.e.disks[l.part(m.Name, rootDisk)]), m.spec})
		}
		return nil
	})
}

func (l lab) Snapshots(_ context.Context, record model.Spec) (all []engine.Snapshot, _ error) {
	l.e.locked(func() {
		if m := l.e.machines[record.UUID]; m != nil {
			for _, s := range m.snapshots {
				all = append(all, s.Snapshot)
			}
		}
	})
	return all, nil
}

func (l lab) Revert(ctx context.Context, record model.Spec, s engine.Snapshot) error {
	return l.on(ctx, "revert", record, func(m *machine) error {
		i := m.snapshot(s.ID)
		if i < 0 {
			return errors.New("there is no such snapshot")
		}
		m.become(model.Stopped)
		m.spec, l.e.disks[l.part(m.Name, rootDisk)] = m.snapshots[i].spec, maps.Clone(m.snapshots[i].files)
		if s.Memory {
			m.become(model.Paused)
		}
		return nil
	})
}

func (l lab) DeleteSnapshot(ctx context.Context, record model.Spec, id string) error {
	return l.on(ctx, "delete snapshot of", record, func(m *machine) error {
		m.snapshots = slices.DeleteFunc(m.snapshots, func(s snapshot) bool { return s.ID == id })
		return nil
	})
}

func (l lab) StartCopy(ctx context.Context, source string, copied model.Spec) error {
	if err := l.Create(ctx, engine.Definition{Machine: copied}); err != nil {
		return err
	}
	return l.on(ctx, "copy", copied, func(m *machine) error {
		l.e.disks[l.part(m.Name, rootDisk)] = maps.Clone(l.e.disks[l.part(source, rootDisk)])
		m.become(model.Running)
		return nil
	})
}

func (l lab) DialCopy(ctx context.Context, copied model.Spec) (net.Conn, error) {
	return l.Dial(ctx, copied)
}

// Export writes an empty qcow2 disk of the machine's size: a header, an L1 table and a refcount table.
func (l lab) Export(ctx context.Context, m model.Spec, to io.WriterAt, _ string) error {
	const clusterBits, cluster = 16, 1 << 16
	disk := make([]byte, 3*cluster)
	copy(disk, "QFI\xfb\x00\x00\x00\x02")
	binary.BigEndian.PutUint32(disk[20:], clusterBits)
	binary.BigEndian.PutUint64(disk[24:], uint64(m.Disk))
	binary.BigEndian.PutUint32(disk[36:], uint32(m.Disk/(512*model.MiB))+1)
	binary.BigEndian.PutUint64(disk[40:], cluster)
	binary.BigEndian.PutUint64(disk[48:], 2*cluster)
	binary.BigEndian.PutUint32(disk[56:], 1)
	return l.e.change(ctx, "export "+m.Name, func() error {
		_, err := to.WriteAt(disk, 0)
		return err
	})
}
