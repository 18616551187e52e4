package hypervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/engine"
	"mctl/pkg/model"
)

const (
	snapshotFormat = 1
	snapshotPrefix = "mctl-"
)

// A snapshot lies inside the machine's disks. Its description in libvirt is an engine.Snapshot as JSON.
func parseSnapshot(description string) (s engine.Snapshot, ours bool, err error) {
	readable := json.Unmarshal([]byte(description), &s) == nil
	if s.Format > snapshotFormat {
		return s, false, fmt.Errorf("snapshot %s has format %d, and this mctl reads up to %d: upgrade mctl", s.Name, s.Format, snapshotFormat)
	}
	return s, readable && s.ID != "", nil
}

// Snapshots returns the snapshots that mctl took of a domain, oldest first.
func (h *Hypervisor) Snapshots(ctx context.Context, id string) ([]engine.Snapshot, error) {
	var snapshots []engine.Snapshot
	err := h.onDomain(ctx, id, "listing its snapshots", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		snapshots = nil
		all, _, err := l.DomainListAllSnapshots(handle, 1, 0)
		for _, one := range all {
			text, err := l.DomainSnapshotGetXMLDesc(one, 0)
			if is(err, libvirt.ErrNoDomainSnapshot) || !strings.HasPrefix(one.Name, snapshotPrefix) {
				continue
			} else if err != nil {
				return err
			}
			var def libvirtxml.DomainSnapshot
			if err := def.Unmarshal(text); err != nil {
				return err
			}
			s, ours, err := parseSnapshot(def.Description)
			if err != nil {
				return err
			}
			if ours {
				snapshots = append(snapshots, s)
			}
		}
		return unless(err, libvirt.ErrNoDomain)
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(snapshots, func(a, b engine.Snapshot) int { return a.Taken.Compare(b.Taken) })
	return snapshots, nil
}

// CannotSnapshot says why libvirt cannot take a snapshot of a machine in that
// state, or nothing.
func (h *Hypervisor) CannotSnapshot(ctx context.Context, p Platform, m model.Spec, s model.State) (why string, err error) {
	const (
		variables = "libvirt keeps a UEFI machine's variables where a snapshot cannot hold them"
		// The first releases that save a UEFI machine that is off, and one that runs.
		stoppedSince, runningSince = 9_001_000, 10_009_000
	)
	switch uefi := p.UEFI(m.Firmware); {
	case uefi && p.Libvirt < stoppedSince:
		return variables, nil
	case s == model.Suspended:
		return "it is suspended: resume it first", nil
	case !s.Active():
		return "", nil
	case uefi:
		if fit, err := h.variablesInQcow2(ctx, m.UUID); !fit || p.Libvirt < runningSince {
			return variables + " while it runs: halt it first", err
		}
	}
	return CannotSave(m), nil
}

// TakeSnapshot saves a domain's disks and, if it has a process, its memory.
func (h *Hypervisor) TakeSnapshot(ctx context.Context, id string, s engine.Snapshot) error {
	s.Format = snapshotFormat
	description, err := json.Marshal(s)
	if err != nil {
		return err
	}
	text, err := (&libvirtxml.DomainSnapshot{Name: snapshotPrefix + s.ID, Description: string(description)}).Marshal()
	if err != nil {
		return err
	}
	return h.onDomainFor(ctx, memoryLimit, id, "taking its snapshot", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		if _, err := l.DomainSnapshotLookupByName(handle, snapshotPrefix+s.ID, 0); !is(err, libvirt.ErrNoDomainSnapshot) {
			return err
		}
		_, err := l.DomainSnapshotCreateXML(handle, text, 0)
		return err
	})
}

// Revert puts a domain back to a snapshot: paused if that has memory, else off.
func (h *Hypervisor) Revert(ctx context.Context, id string, s engine.Snapshot) error {
	if err := h.DiscardMemory(ctx, id); err != nil {
		return err
	}
	// Forced, because the hardware may have been edited since.
	flags := libvirt.DomainSnapshotRevertForce
	if s.Memory {
		flags |= libvirt.DomainSnapshotRevertPaused
	}
	return h.onDomainFor(ctx, memoryLimit, id, "restoring it", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return l.DomainRevertToSnapshot(libvirt.DomainSnapshot{Name: snapshotPrefix + s.ID, Dom: handle}, uint32(flags))
	})
}

// DeleteSnapshot removes a domain's part of a snapshot, if it has one.
func (h *Hypervisor) DeleteSnapshot(ctx context.Context, id, snapshotID string) error {
	return h.onDomainFor(ctx, memoryLimit, id, "deleting its snapshot", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		err := l.DomainSnapshotDelete(libvirt.DomainSnapshot{Name: snapshotPrefix + snapshotID, Dom: handle}, 0)
		return unless(err, libvirt.ErrNoDomain, libvirt.ErrNoDomainSnapshot)
	})
}
