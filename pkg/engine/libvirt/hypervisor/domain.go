package hypervisor

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/debuglog"
	"mctl/pkg/engine"
	"mctl/pkg/model"
)

// Domains returns mctl's domains whose owner is wanted.
func (h *Hypervisor) Domains(ctx context.Context, wanted func(engine.Label) bool) ([]engine.Machine, error) {
	if h.idle {
		return nil, nil
	}
	return ask(ctx, h, queryLimit, "listing machines", func(l *libvirt.Libvirt) (domains []engine.Machine, _ error) {
		all, _, err := l.ConnectListAllDomains(1, 0)
		for _, handle := range all {
			text, err := l.DomainGetMetadata(handle, int32(libvirt.DomainMetadataElement), libvirt.OptString{namespace}, libvirt.DomainAffectCurrent)
			if unless(err, libvirt.ErrNoDomain, libvirt.ErrNoDomainMetadata) != nil {
				return nil, err
			}
			m, ours := parseMetadata(text, "")
			if !ours || !wanted(engine.Label(m.Owner)) {
				continue
			}
			state, starting, err := detailedState(l, handle)
			if err := errors.Join(err, m.usable()); err != nil {
				return nil, err
			}
			if state != model.NotCreated {
				domains = append(domains, engine.Machine{Name: m.Name, ID: uuid.UUID(handle.UUID).String(), Label: engine.Label(m.Owner), State: state, Starting: starting, EngineName: handle.Name})
			}
		}
		return domains, err
	})
}

func stateOf(l *libvirt.Libvirt, handle libvirt.Domain) (model.State, error) {
	state, _, err := detailedState(l, handle)
	return state, err
}

func detailedState(l *libvirt.Libvirt, handle libvirt.Domain) (_ model.State, starting bool, _ error) {
	state, reason, err := l.DomainGetState(handle, 0)
	if err != nil {
		return model.NotCreated, false, unless(err, libvirt.ErrNoDomain)
	}
	if state == int32(libvirt.DomainPaused) && libvirt.DomainPausedReason(reason) == libvirt.DomainPausedStartingUp {
		return model.Running, true, nil
	}
	translated, err := translateState(l, handle, state, reason)
	return translated, false, err
}

func translateState(l *libvirt.Libvirt, handle libvirt.Domain, state, reason int32) (model.State, error) {
	switch libvirt.DomainState(state) {
	case libvirt.DomainPaused, libvirt.DomainPmsuspended:
		return model.Paused, nil
	case libvirt.DomainCrashed:
		return model.Crashed, nil
	case libvirt.DomainShutoff:
		saved, err := l.DomainHasManagedSaveImage(handle, 0)
		switch {
		case err != nil:
			return model.NotCreated, unless(err, libvirt.ErrNoDomain)
		case saved == 1:
			return model.Suspended, nil
		case libvirt.DomainShutoffReason(reason) == libvirt.DomainShutoffCrashed:
			return model.Crashed, nil
		}
		return model.Stopped, nil
	default:
		return model.Running, nil
	}
}

// onDomain runs work on the domain with that UUID, which need not exist.
func (h *Hypervisor) onDomain(ctx context.Context, id, what string, work func(*libvirt.Libvirt, libvirt.Domain, model.State) error) error {
	return h.onDomainFor(ctx, changeLimit, id, what, work)
}

func (h *Hypervisor) onDomainFor(ctx context.Context, limit time.Duration, id, what string, work func(*libvirt.Libvirt, libvirt.Domain, model.State) error) error {
	return h.rpc.call(ctx, limit, what, func(l *libvirt.Libvirt) error {
		handle, state, err := findDomain(l, id)
		if err != nil {
			return err
		}
		return work(l, handle, state)
	})
}

// askDomain is onDomain for work that has a result.
func askDomain[Result any](ctx context.Context, h *Hypervisor, id, what string, work func(*libvirt.Libvirt, libvirt.Domain, model.State) (Result, error)) (Result, error) {
	return ask(ctx, h, changeLimit, what, func(l *libvirt.Libvirt) (none Result, _ error) {
		handle, state, err := findDomain(l, id)
		if err != nil {
			return none, err
		}
		return work(l, handle, state)
	})
}

func findDomain(l *libvirt.Libvirt, id string) (libvirt.Domain, model.State, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return libvirt.Domain{}, "", err
	}
	found, err := l.DomainLookupByUUID(libvirt.UUID(parsed))
	if err != nil {
		return libvirt.Domain{UUID: libvirt.UUID(parsed)}, model.NotCreated, unless(err, libvirt.ErrNoDomain)
	}
	state, err := stateOf(l, found)
	return found, state, err
}

// definitionOf returns a domain as libvirt has it now.
func definitionOf(l *libvirt.Libvirt, handle libvirt.Domain) (d libvirtxml.Domain, _ error) {
	text, err := l.DomainGetXMLDesc(handle, 0)
	if err == nil {
		err = d.Unmarshal(text)
	}
	return d, err
}

// State returns what a domain is doing.
func (h *Hypervisor) State(ctx context.Context, id string) (model.State, error) {
	return askDomain(ctx, h, id, "asking for its state", func(_ *libvirt.Libvirt, _ libvirt.Domain, state model.State) (model.State, error) {
		return state, nil
	})
}

// Define creates a domain or replaces its definition. If libvirt rejects the
// new definition, the old one stays.
func (h *Hypervisor) Define(ctx context.Context, spec Spec) error {
	text, err := h.definition(ctx, &spec)
	if err != nil {
		return err
	}
	logXML(ctx, text)
	return h.rpc.call(ctx, changeLimit, "defining it", func(l *libvirt.Libvirt) error {
		_, err := l.DomainDefineXMLFlags(text, 0)
		return err
	})
}

// definition returns a domain's XML, having given the spec a board that suits its firmware.
func (h *Hypervisor) definition(ctx context.Context, spec *Spec) (text string, err error) {
	if spec.Platform.UEFI(spec.Firmware) {
		if spec.Platform, err = h.withUEFI(ctx, spec.Platform); err != nil {
			return "", err
		}
	}
	return spec.xml()
}

func logXML(ctx context.Context, text string) {
	debuglog.Print(ctx, "definition", slog.String("xml", strings.Join(strings.Fields(strings.ReplaceAll(text, `"`, "'")), " ")))
}

// Relabel records that a domain's lab has moved.
func (h *Hypervisor) Relabel(ctx context.Context, d engine.Machine, owner Owner) error {
	text, err := owner.metadata("", d.Name)
	if err != nil {
		return err
	}
	return h.onDomain(ctx, d.ID, "recording the lab's new folder", func(l *libvirt.Libvirt, handle libvirt.Domain, state model.State) error {
		scope := libvirt.DomainAffectConfig
		if state.Active() {
			scope |= libvirt.DomainAffectLive
		}
		return l.DomainSetMetadata(handle, int32(libvirt.DomainMetadataElement), libvirt.OptString{text}, libvirt.OptString{"mctl"}, libvirt.OptString{namespace}, scope)
	})
}

// Undefine removes a domain that is off, with all that libvirt keeps for it.
func (h *Hypervisor) Undefine(ctx context.Context, id string) error {
	const everything = libvirt.DomainUndefineManagedSave | libvirt.DomainUndefineSnapshotsMetadata |
		libvirt.DomainUndefineCheckpointsMetadata | libvirt.DomainUndefineNvram
	return h.onDomain(ctx, id, "undefining it", func(l *libvirt.Libvirt, handle libvirt.Domain, _ model.State) error {
		return unless(l.DomainUndefineFlags(handle, everything), libvirt.ErrNoDomain)
	})
}
