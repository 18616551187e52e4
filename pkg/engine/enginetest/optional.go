package enginetest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"mctl/pkg/engine"
	"mctl/pkg/guest/guesttest"
	"mctl/pkg/model"
	"mctl/pkg/usage"
)

func (l lab) Capabilities() engine.Capabilities {
	return engine.Capabilities{
		Suspend: l.suspend, SetFaults: l.setFaults,
		Snapshotter: l, SnapshotMemory: true, CheckSnapshot: l.checkSnapshot,
		Checkpointer: l, Cloner: l, Exporter: l,
	}
}

type snapshot struct {
	engine.Snapshot
	files guesttest.Files
	spec  engine.Spec
}

func (l lab) suspend(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, "suspend", m, model.Suspended, model.Running, model.Paused)
}

// setFaults has nothing to spoil, as guests in memory send nothing to each other.
func (l lab) setFaults(ctx context.Context, _ model.Topology, faults []model.Fault) error {
	return l.e.change(ctx, fmt.Sprint("faults ", faults), func() error { return nil })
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
	if err := l.Create(ctx, engine.Spec{Machine: copied}); err != nil {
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

// A template is the engine.Template of the engine in memory. Its machine is of a lab of its own.
type template struct {
	engine.Guests
	own, clones lab
	record      model.Spec
}

func (l lab) Template(_ context.Context, m model.Spec, _ string) (engine.Template, string, error) {
	if m.CloudInit != "" {
		return nil, "its cloud_init has to run in a boot of its own", nil
	}
	own := lab{l.e, engine.Label{ID: fmt.Sprintf("template-%s-%d", m.Image.Base, m.Memory)}}
	record := model.Spec{Name: "template", Hostname: "template", UUID: own.label.ID, User: m.User, Image: m.Image, MAC: "52:00:00:00:00:01", IP: netip.MustParseAddr("192.0.2.1")}
	return template{own, own, l, record}, "", nil
}

func (t template) Name() string        { return t.record.UUID }
func (t template) Machine() model.Spec { return t.record }

func (t template) Complete(context.Context) (complete bool, _ error) {
	t.own.e.locked(func() { complete = t.own.e.templates[t.Name()] != nil })
	return complete, nil
}

func (t template) Lock(context.Context) (func(), error) {
	stored, _ := t.own.e.locks.LoadOrStore(t.Name(), new(sync.Mutex))
	lock := stored.(*sync.Mutex)
	lock.Lock()
	return lock.Unlock, nil
}

func (t template) Boot(ctx context.Context, seed map[string][]byte) (func(), error) {
	stop := func() { _ = t.own.Remove(context.Background(), t.record, []string{rootDisk}) }
	if err := errors.Join(t.own.Create(ctx, engine.Spec{Machine: t.record, Seed: seed}), t.own.Start(ctx, t.record)); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

func (t template) ReadMailbox(ctx context.Context) (content []byte, _ error) {
	t.own.e.locked(func() { content = []byte(t.own.e.disks[t.own.part(t.record.Name, rootDisk)][guesttest.MailboxFile]) })
	return content, ctx.Err()
}

func (t template) Save(ctx context.Context) error {
	return t.own.on(ctx, "save", t.record, func(m *machine) error {
		t.own.e.templates[t.Name()] = t.own.e.disks[t.own.part(m.Name, rootDisk)]
		return nil
	})
}

func (t template) Remove(ctx context.Context) error {
	return t.own.e.change(ctx, "discard template", func() error {
		delete(t.own.e.templates, t.Name())
		return nil
	})
}

func (t template) Clone(ctx context.Context, spec engine.Spec, mailbox []byte) error {
	return t.clones.on(ctx, "clone", spec.Machine, func(m *machine) error {
		files := maps.Clone(t.own.e.templates[t.Name()])
		if files == nil {
			return errors.New("the template has just been removed")
		}
		files.SetUp(string(mailbox))
		t.own.e.disks[t.clones.part(m.Name, rootDisk)] = files
		m.become(model.Running)
		return nil
	})
}

func (t template) UndoClone(ctx context.Context, m model.Spec) error {
	if err := t.clones.PowerOff(ctx, m); err != nil {
		return err
	}
	return t.clones.Remove(ctx, model.Spec{Name: m.Name}, []string{rootDisk})
}
