package hypervisor

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/digitalocean/go-libvirt"

	"mctl/pkg/model"
)

// WhyNotRunning returns libvirt's account of a domain in any state but Running, as a clause.
func (h *Hypervisor) WhyNotRunning(ctx context.Context, id string, s model.State) string {
	switch s {
	case model.NotCreated:
		return "its domain was removed"
	case model.Suspended:
		return "its domain was suspended"
	case model.Paused:
		return "its domain was paused" + h.whyPaused(ctx, id)
	default:
		return fmt.Sprintf("its domain has %s", s)
	}
}

func (h *Hypervisor) whyPaused(ctx context.Context, id string) string {
	var current, reason int32
	err := h.onDomain(ctx, id, "asking why it is paused", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (err error) {
		current, reason, err = l.DomainGetState(handle, 0)
		return err
	})
	if err != nil || current != int32(libvirt.DomainPaused) {
		return ""
	}
	switch libvirt.DomainPausedReason(reason) {
	case libvirt.DomainPausedIoerror:
		return " after an I/O error, as happens when the pool's disk is full"
	case libvirt.DomainPausedUser:
		return " at someone's request"
	case libvirt.DomainPausedSave, libvirt.DomainPausedSnapshot, libvirt.DomainPausedDump, libvirt.DomainPausedMigration:
		return " while its memory is saved"
	case libvirt.DomainPausedFromSnapshot:
		return " by the restore of a snapshot"
	default:
		return " for a reason that QEMU's log may give, such as an internal error of KVM"
	}
}

// PacketsSent returns a number that changes whenever a running guest sends on its first NIC.
func (h *Hypervisor) PacketsSent(ctx context.Context, m model.Spec) (count int64, err error) {
	if h.address.Backend == Rootless { // libvirt counts only for a tap device
		device := switchedNIC
		if m.OnUserNet() {
			device = "net0" // as libvirt calls it
		}
		status, err := h.monitor(ctx, m.UUID, "asking for its traffic", "info virtio-queue-status /machine/peripheral/"+device+"/virtio-backend 1")
		if err != nil {
			return 0, err
		}
		_, err = fmt.Sscanf(regexp.MustCompile(`\bused_idx: +\d+`).FindString(status), "used_idx: %d", &count)
		return count, err
	}
	return askDomain(ctx, h, m.UUID, "asking for its traffic", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (sent int64, err error) {
		_, _, _, _, _, sent, _, _, err = l.DomainInterfaceStats(handle, m.MAC)
		return sent, err
	})
}

// DiskReads counts a running guest's reads of its root disk. QEMU itself has to answer.
func (h *Hypervisor) DiskReads(ctx context.Context, id string) (int64, error) {
	return askDomain(ctx, h, id, "asking for its disk's activity", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (int64, error) {
		reads, _, _, _, _, err := l.DomainBlockStats(handle, "vda")
		return reads, err
	})
}

// MemoryInUse returns about how much a snapshot of a running guest's memory would take.
func (h *Hypervisor) MemoryInUse(ctx context.Context, m model.Spec) (model.Size, error) {
	return askDomain(ctx, h, m.UUID, "asking for its memory", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (model.Size, error) {
		stats, err := l.DomainMemoryStats(handle, uint32(libvirt.DomainMemoryStatNr), 0)
		for _, stat := range stats {
			if stat.Tag == int32(libvirt.DomainMemoryStatRss) {
				return min(m.Memory, model.Size(stat.Val)*model.KiB), nil
			}
		}
		return 0, err
	})
}

// EndStuckStart gives a domain that is starting some time to finish, and then powers it off.
// A daemon that dies during a start can leave it so for ever. Its guest has not run yet.
func (h *Hypervisor) EndStuckStart(ctx context.Context, id string) (ended bool, err error) {
	const patience = 10 * time.Second
	for started := time.Now(); time.Since(started) < patience; time.Sleep(patience / 100) {
		starting, err := askDomain(ctx, h, id, "asking for its state", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) (bool, error) {
			_, starting, err := detailedState(l, handle)
			return starting, err
		})
		if !starting {
			return false, err
		}
	}
	return true, h.PowerOff(ctx, id)
}
