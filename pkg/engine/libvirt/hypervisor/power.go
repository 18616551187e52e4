package hypervisor

import (
	"context"

	"mctl/pkg/model"

	"github.com/digitalocean/go-libvirt"
)

// Start makes a domain run: by booting it, or by letting it go on.
func (h *Hypervisor) Start(ctx context.Context, id string) error {
	return h.onDomainFor(ctx, memoryLimit, id, "starting it", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		if state == model.Paused {
			// The save that an interrupted mctl asked for may be under way. This waits for it.
			var err error
			if state, err = resumeIfPaused(l, handle); err != nil {
				return err
			}
		}
		if state.Active() {
			return nil
		}
		if _, err := l.DomainCreateWithFlags(handle, 0); err != nil {
			// The start that an interrupted mctl asked for may have got there first.
			if now, _ := stateOf(l, handle); !now.Active() {
				return err
			}
		}
		// A guest that was saved while paused comes back paused.
		_, err := resumeIfPaused(l, handle)
		return err
	})
}

// resumeIfPaused lets a domain go on if it is paused, and returns its state then.
func resumeIfPaused(l *libvirt.Libvirt, handle libvirt.Domain) (model.State, error) {
	if now, err := stateOf(l, handle); err != nil || now != model.Paused {
		return now, err
	}
	if err := unless(l.DomainResume(handle), libvirt.ErrOperationInvalid); err != nil {
		return model.Paused, err
	}
	return stateOf(l, handle)
}

// PowerOff pulls a domain's plug.
func (h *Hypervisor) PowerOff(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "powering it off", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return unless(l.DomainDestroyFlags(handle, 0), libvirt.ErrNoDomain, libvirt.ErrOperationInvalid)
	})
}

// PressPowerButton asks a running guest to shut down.
func (h *Hypervisor) PressPowerButton(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "asking it to shut down", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return unless(l.DomainShutdownFlags(handle, libvirt.DomainShutdownAcpiPowerBtn), libvirt.ErrNoDomain, libvirt.ErrOperationInvalid)
	})
}

// Pause stops a running guest's CPUs.
func (h *Hypervisor) Pause(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "pausing it", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return l.DomainSuspend(handle)
	})
}

// Unpause lets a paused guest go on. It starts none that is off.
func (h *Hypervisor) Unpause(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "letting it go on", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		if state != model.Paused {
			return nil
		}
		return l.DomainResume(handle)
	})
}

// Suspend saves a guest's memory to disk, and ends its process.
func (h *Hypervisor) Suspend(ctx context.Context, id string) error {
	return h.onDomainFor(ctx, memoryLimit, id, "saving its memory", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		if !state.Active() {
			return nil
		}
		err := l.DomainManagedSave(handle, 0)
		if err != nil {
			// The save that an interrupted mctl asked for may have got there first.
			if now, _ := stateOf(l, handle); now == model.Suspended {
				return nil
			}
		}
		return err
	})
}

// DiscardMemory makes a suspended domain a stopped one.
func (h *Hypervisor) DiscardMemory(ctx context.Context, id string) error {
	return h.onDomain(ctx, id, "discarding its saved memory", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		if state != model.Suspended {
			return nil
		}
		return l.DomainManagedSaveRemove(handle, 0)
	})
}
