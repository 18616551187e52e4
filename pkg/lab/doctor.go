package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"mctl/pkg/ansible"
	"mctl/pkg/event"
	"mctl/pkg/fabric"
	"mctl/pkg/hypervisor"
	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/provision"
	"mctl/pkg/remedy"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/transfer"
)

// A Finding is the outcome of one of the doctor's checks. Its JSON form is a contract.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"status"`
	Message string  `json:"message"`
	Fix     string  `json:"fix,omitempty"`
}

// A Verdict says how much a finding matters.
type Verdict string

// The verdicts.
const (
	Sound   Verdict = "ok"
	Warning Verdict = "warning" // some labs would be slow, or fail
	Problem Verdict = "problem" // this lab would fail, or any
)

// leastSpace holds a cloud image and a few machines' changes to it.
const leastSpace = 5 * machinefile.GiB

// A checkup is a lab, which may be an empty one, under examination.
type checkup struct {
	*Lab
	findings []Finding
}

// Doctor examines the host with the checks that an up relies on, so that both
// give the same advice. A machinefile in reach says which backend is meant, and
// which shortcomings matter. It creates nothing in libvirt.
func Doctor(ctx context.Context, o Options) ([]Finding, error) {
	o.Emit = func(event.Event) {} // the findings say it all
	c := &checkup{}
	l, err := Load(o)
	if c.Lab = l; err != nil {
		c.Lab = &Lab{Options: o, file: &machinefile.Lab{Libvirt: machinefile.Libvirt{Accel: machinefile.AccelAuto}}}
	} else {
		err = l.file.CheckFiles()
	}
	defer c.Close()
	if !errors.Is(err, machinefile.ErrNotFound) {
		c.note("machinefile", Problem, c.file.File, err)
	}
	named, err := c.namedAddress()
	if err != nil {
		return nil, usage(err)
	}
	if c.backend(ctx, named) {
		c.host(ctx)
	}
	c.programs(ctx)
	return c.findings, ctx.Err()
}

// note records a check, which has that verdict if it failed.
func (c *checkup) note(check string, verdict Verdict, found string, err error) (passed bool) {
	f := Finding{check, Sound, found, ""}
	if err != nil {
		f.Verdict = verdict
		f.Message, f.Fix = remedy.Split(err)
	}
	c.findings = append(c.findings, f)
	return err == nil
}

func problemIf(needed bool) Verdict {
	if needed {
		return Problem
	}
	return Warning
}

func (c *checkup) backend(ctx context.Context, named hypervisor.Address) (reached bool) {
	var err error
	if c.runtime, err = state.OpenRuntime(c.Getenv); err == nil && c.file.File != "" {
		err = c.readState(read)
	}
	if err == nil {
		err = c.connect(ctx, named, create)
	}
	if err == nil && c.record.ID != "" {
		err = c.findDomains(ctx, read)
	}
	if err != nil {
		return c.note("backend", Problem, "", err)
	}
	address := c.hv.Address()
	c.note("backend", Sound, fmt.Sprintf("%s (%s)", address.Backend, address), nil)
	if address.Backend == hypervisor.Rootless && named == (hypervisor.Address{}) && c.record.ID == "" && c.Getenv("LIBVIRT_DEFAULT_URI") == "" {
		c.note("system daemon", Warning, "not running; only routed, bridged and external networks and virtiofs need it", hypervisor.CheckSystemAccess(ctx))
	}
	return true
}

func (c *checkup) host(ctx context.Context) {
	platform, err := c.hv.Platform(ctx, machinefile.AccelAuto)
	if !c.note("QEMU", Problem, platform.Versions(), err) {
		return
	}
	path, err := c.hv.FindQEMUImg(ctx)
	c.note("qemu-img", Problem, path, err)
	if err = platform.WhyTCG; err != nil {
		err = fmt.Errorf("guests would be emulated, which is slow, as %w", err)
	}
	c.note("KVM", problemIf(c.file.Libvirt.Accel == machinefile.AccelKVM), "works", err)
	if platform.Slow != nil {
		c.note("/dev/kvm", Warning, "", platform.Slow)
	}
	uefi := platform.ARM || slices.ContainsFunc(c.file.Machines, func(m machinefile.Machine) bool { return platform.UEFI(m.Firmware) })
	c.note("firmware", problemIf(uefi), "UEFI is there", c.hv.CheckFirmware(ctx, platform))
	backend := c.hv.Address().Backend
	if backend != hypervisor.Rootless {
		c.networks(ctx, platform)
	} else if err := c.hv.CheckCoreLimit(ctx, platform); err != nil {
		c.note("core limit", Problem, "", err)
	}
	if backend == hypervisor.System {
		c.note("virtiofsd", problemIf(c.hasVirtiofs()), "installed", c.hv.CheckVirtiofsd(ctx))
	}
	if err := c.refusals(fabric.New(c.hv, c.owner(), c.runtime), platform); err != nil {
		c.note("lab", Problem, "", err)
	}
	room, err := c.hv.CheckSpace(ctx, cmp.Or(c.record.Backend.Pool, c.file.Libvirt.Pool), leastSpace)
	_, tight := errors.AsType[*remedy.Error](err)
	c.note("pool", problemIf(!tight), room, err)
	c.memory(ctx, platform)
}

func (c *checkup) networks(ctx context.Context, platform hypervisor.Platform) {
	// With modular daemons, networks have one of their own, which may not run.
	_, err := c.hv.Networks(ctx)
	c.note("networks", Problem, "libvirt can list them", err)
	path, err := c.hv.FindDnsmasq(ctx)
	c.note("dnsmasq", Problem, path, err)
	c.note("firewall", Warning, "no conflict with Docker or ufw", c.hv.CheckFirewall(ctx, platform))
}

func (c *checkup) memory(ctx context.Context, platform hypervisor.Platform) {
	available, err := c.hv.AvailableMemory(ctx)
	switch usual := platform.Footprint(machinefile.GiB); {
	case err != nil:
	case len(c.file.Machines) > 0:
		starting := slices.DeleteFunc(slices.Clone(c.file.Machines), func(m machinefile.Machine) bool { return !m.Autostart })
		err = c.checkHost(ctx, machinefile.Names(c.file.WithDependencies(starting)), platform, false, nil)
	case available < usual:
		err = fmt.Errorf("%s is available, and a machine takes %s by default: free some, or lower `memory`", available, usual)
	}
	c.note("memory", problemIf(len(c.file.Machines) > 0), available.String()+" available", err)
}

func (c *checkup) programs(ctx context.Context) {
	path, err := ssh.Find()
	c.note("ssh", Problem, path, err)
	path, err = transfer.FindRsync()
	c.note("rsync", problemIf(len(c.syncing(machinefile.Names(c.file.Machines))) > 0), path, err)
	if err := provision.Check(ctx, c.file.Steps, c.file.Dir, c.Environ); err != nil {
		c.note("Ansible", Problem, "", err)
		return
	}
	path, err = ansible.Find()
	if c.note("Ansible", Warning, path, err) {
		c.guestPython(ctx)
	}
}

// guestPython looks at the lab's images, or without a lab at that of `mctl init`.
func (c *checkup) guestPython(ctx context.Context) {
	misfits := c.ansibleMisfits(ctx, machinefile.Names(c.file.Machines))
	if c.file.File == "" {
		release, _ := image.FindRelease(image.Default)
		misfits = append(misfits, misfitOf(c.ansibleVersion(ctx, ""), release))
	}
	for _, misfit := range misfits {
		if misfit != "" {
			c.note("guests' Python", Warning, "", errors.New(misfit))
		}
	}
}
