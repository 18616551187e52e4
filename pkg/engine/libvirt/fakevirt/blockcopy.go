package fakevirt

import (
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// A blockCopy mirrors the top layer of a disk until it is aborted or its domain stops. It is half
// done when it is first asked about, and has caught up the next time.
type blockCopy struct {
	from, to *volume
	progress uint64
}

const caughtUp = 2

// guestWith returns the guest of a domain that has a process, and its disk of that name.
func (d *Daemon) guestWith(handle libvirt.Domain, device string) (*guest, *volume, error) {
	var g *guest
	if _, err := d.ifActive(handle, func(dom *domain) { g = dom.guest }); err != nil {
		return nil, nil, err
	}
	i := slices.Index(diskNames(g.def), device)
	if i < 0 {
		return nil, nil, refuse(libvirt.ErrInvalidArg, "disk '%s' not found in domain", device)
	}
	return g, g.disks[i], nil
}

func (d *Daemon) startCopy(a libvirt.DomainBlockCopyArgs) (none, error) {
	g, from, err := d.guestWith(a.Dom, a.Path)
	if err != nil {
		return none{}, err
	}
	var target libvirtxml.DomainDisk
	if err := target.Unmarshal(a.Destxml); err != nil {
		return none{}, err
	}
	const known = libvirt.DomainBlockCopyShallow | libvirt.DomainBlockCopyReuseExt | libvirt.DomainBlockCopyTransientJob
	switch to := d.volumeAt(target.Source.File.File); {
	case a.Flags != known:
		err = refuse(libvirt.ErrNoSupport, "fakevirt lacks a block copy with flags %#x", a.Flags)
	case g.copies[a.Path] != nil:
		err = refuse(libvirt.ErrBlockCopyActive, "disk '%s' already in active block job", a.Path)
	case to == nil:
		err = refuse(libvirt.ErrSystemError, "missing destination file for disk %s: %s", a.Path, target.Source.File.File)
	case to.capacity != from.capacity:
		err = refuse(libvirt.ErrInternalError, "Source and target image have different sizes")
	default:
		g.copies[a.Path] = &blockCopy{from: from, to: to}
	}
	return none{}, err
}

func (d *Daemon) copyProgress(a libvirt.DomainGetBlockJobInfoArgs) (r libvirt.DomainGetBlockJobInfoRet, _ error) {
	g, _, err := d.guestWith(a.Dom, a.Path)
	if err != nil || g.copies[a.Path] == nil {
		return r, err
	}
	job := g.copies[a.Path]
	job.progress = min(job.progress+1, caughtUp)
	return libvirt.DomainGetBlockJobInfoRet{Found: 1, Type: int32(libvirt.DomainBlockJobTypeCopy), Cur: job.progress, End: caughtUp}, nil
}

// abortCopy leaves the copy whole only if it had caught up.
func (d *Daemon) abortCopy(a libvirt.DomainBlockJobAbortArgs) (none, error) {
	g, _, err := d.guestWith(a.Dom, a.Path)
	if err != nil {
		return none{}, err
	}
	job := g.copies[a.Path]
	if job == nil {
		return none{}, refuse(libvirt.ErrInvalidArg, "disk %s does not have an active block job", a.Path)
	}
	data := d.content(job.from)
	job.to.replace(slices.Clone(data[:uint64(len(data))*job.progress/caughtUp]))
	delete(g.copies, a.Path)
	return none{}, nil
}

// checkNoCopy refuses to save or snapshot a domain whose disk is being copied.
func (dom *domain) checkNoCopy() error {
	if dom.guest != nil && len(dom.guest.copies) > 0 {
		return refuse(libvirt.ErrBlockCopyActive, "domain has active block job")
	}
	return nil
}
