package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/debuglog"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/remedy"
)

// A Platform is what guests will run on.
type Platform struct {
	KVM bool
	// ARM says that the host is arm64. Guests have their host's architecture.
	ARM bool
	// WhyTCG says why guests are emulated although that was not asked for.
	WhyTCG error
	// Slow says why libvirt takes seconds over its answers, if it does.
	Slow  error
	Cores int
	// QEMU and Libvirt are versions, as major*1,000,000 + minor*1,000 + patch.
	QEMU, Libvirt uint64
	// selinux says that the daemon confines guests with SELinux.
	selinux bool
	// q35 says that a machine needs that board, as this host's UEFI firmware knows no other.
	q35 bool
	// nesting is the CPU feature that lets a guest run guests, if it can have one.
	nesting string
	backend Backend
}

// Platform looks at the host and chooses KVM if that works, unless accel says tcg.
func (h *Hypervisor) Platform(ctx context.Context, accel machinefile.Accel) (Platform, error) {
	p := Platform{backend: h.address.Backend, nesting: "svm"} // the one that QEMU emulates
	var caps libvirtxml.Caps
	err := h.rpc.call(ctx, changeLimit, "asking what the host can run", func(l *libvirt.Libvirt) (err error) {
		if caps, err = hostCaps(l); err != nil {
			return err
		}
		if p.ARM, err = isARM(caps); err != nil {
			return err
		}
		if arch := p.board().arch; !offers(caps, arch, "qemu") && !offers(caps, arch, "kvm") {
			return h.withFix(ctx, remedy.QEMU, errors.New("libvirt finds no QEMU"))
		}
		if p.Libvirt, err = l.ConnectGetLibVersion(); err != nil {
			return err
		}
		p.QEMU, err = l.ConnectGetVersion()
		return err
	})
	if err != nil {
		return Platform{}, err
	}
	cpuinfo, err := h.host.ReadFile(ctx, "/proc/cpuinfo")
	if err != nil {
		return Platform{}, fmt.Errorf("reading the host's CPUs: %w", err)
	}
	p.Cores = max(1, strings.Count("\n"+cpuinfo, "\nprocessor"))
	p.selinux = slices.ContainsFunc(caps.Host.SecModel, func(m libvirtxml.CapsHostSecModel) bool { return m.Name == "selinux" })
	facts := h.kvmFacts(ctx, p, caps, cpuinfo)
	p.Slow = h.slowness(ctx, facts)
	whyNoKVM, _ := facts.obstacle()
	debuglog.Print(ctx, "host", slog.String("qemu", p.Versions()), slog.Int("cores", p.Cores),
		slog.String("security", securityModels(caps)), slog.String("kvm", cmp.Or(whyNoKVM, "works")))
	if accel == machinefile.AccelTCG {
		return p, nil
	}
	p.WhyTCG = h.whyNoKVM(ctx, facts)
	if p.WhyTCG == nil {
		p.KVM, p.nesting = true, h.kvmNesting(ctx)
	}
	return p, nil
}

func hostCaps(l *libvirt.Libvirt) (caps libvirtxml.Caps, _ error) {
	text, err := l.ConnectGetCapabilities()
	if err == nil {
		err = caps.Unmarshal(text)
	}
	return caps, err
}

// domainCaps returns what libvirt can give a guest on the platform.
func (h *Hypervisor) domainCaps(ctx context.Context, p Platform) (libvirtxml.DomainCaps, error) {
	return ask(ctx, h, changeLimit, "asking what a guest can have", func(l *libvirt.Libvirt) (caps libvirtxml.DomainCaps, _ error) {
		board := p.board()
		text, err := l.ConnectGetDomainCapabilities(nil, libvirt.OptString{board.arch}, libvirt.OptString{board.machine}, libvirt.OptString{p.domainType()}, 0)
		if err == nil {
			err = caps.Unmarshal(text)
		}
		return caps, err
	})
}

func securityModels(caps libvirtxml.Caps) string {
	var names []string
	for _, security := range caps.Host.SecModel {
		names = append(names, security.Name)
	}
	return strings.Join(names, ",")
}

func isARM(caps libvirtxml.Caps) (bool, error) {
	if caps.Host.CPU == nil || caps.Host.CPU.Arch == amd64 {
		return false, nil
	}
	if caps.Host.CPU.Arch != arm64 {
		return false, fmt.Errorf("it is %s, and mctl runs guests only on %s and %s hosts", caps.Host.CPU.Arch, amd64, arm64)
	}
	return true, nil
}

func offers(caps libvirtxml.Caps, arch, domainType string) bool {
	return slices.ContainsFunc(caps.Guests, func(g libvirtxml.CapsGuest) bool {
		return g.Arch.Name == arch && slices.ContainsFunc(g.Arch.Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
	})
}

// Overhead returns how much of the host's memory a guest may come to use beside its own.
func (p Platform) Overhead() model.Size {
	const qemu = 64 * model.MiB
	if p.KVM {
		return qemu
	}
	return qemu + translationCache
}

// AvailableMemory returns how much the host can give without swapping.
func (h *Hypervisor) AvailableMemory(ctx context.Context) (model.Size, error) {
	meminfo, err := h.host.ReadFile(ctx, "/proc/meminfo")
	if err != nil {
		return 0, fmt.Errorf("reading the host's memory: %w", err)
	}
	kib, found := field(meminfo, "MemAvailable:")
	if !found {
		return 0, errors.New("reading the host's memory: /proc/meminfo has no MemAvailable")
	}
	available := kib * model.KiB
	if h.address.Backend == Rootless {
		// In a container, the guests count against its limit.
		limit, _ := h.host.ReadFile(ctx, "/sys/fs/cgroup/memory.max")
		usage, _ := h.host.ReadFile(ctx, "/sys/fs/cgroup/memory.stat")
		if bytes, limited := field("max "+limit, "max"); limited {
			used, _ := field(usage, "anon")
			available = min(available, max(0, bytes-used))
		}
	}
	return available, nil
}

// field returns the number that follows name at the start of a line.
func field(text, name string) (model.Size, bool) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == name {
			n, err := strconv.ParseInt(words[1], 10, 64)
			return model.Size(n), err == nil
		}
	}
	return 0, false
}
