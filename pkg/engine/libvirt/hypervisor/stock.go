package hypervisor

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"mctl/pkg/model"
)

// A VolumeInfo is a volume in any of a daemon's pools, and what depends on it.
type VolumeInfo struct {
	Pool    Pool
	Name    string
	Size    int64  // the space that it takes
	Backing string // the path of the file under it, if any
	// Users names the domains and volumes that need it, anybody's. A machine's
	// volumes go by the name of its domain.
	Users []string
	// resting are those of them that have more than a claim.
	resting []string
	// length is that of its file, and modified when that was last written.
	length   uint64
	modified string
}

// Path returns where the volume's file is, on the daemon's host.
func (v VolumeInfo) Path() string { return v.Pool.Path(v.Name) }

// RootlessHasBases reports whether the rootless daemon is worth starting to look
// at its images, although it may have no machines.
func RootlessHasBases(getenv func(string) string) bool {
	session, err := locateSession(Session{}, getenv)
	entries, _ := os.ReadDir(filepath.Join(session.Data, "libvirt", "images"))
	return err == nil && slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "mctl-") })
}

// AllVolumes returns the volumes of all running pools that keep files.
func (h *Hypervisor) AllVolumes(ctx context.Context) ([]VolumeInfo, error) {
	if h.idle {
		return nil, nil
	}
	pools, err := h.filePools(ctx)
	if err != nil {
		return nil, err
	}
	var infos []VolumeInfo
	for _, pool := range pools {
		names, err := pool.Volumes(ctx)
		if err != nil {
			return nil, err
		}
		volumes, err := pool.describe(ctx, names)
		if err != nil {
			return nil, err
		}
		infos = append(infos, volumes...)
	}
	needs, err := h.domainFiles(ctx)
	if err != nil {
		return nil, err
	}
	for _, v := range infos {
		if SavedIn(v.Name).IsTemplate() {
			continue // it goes with its base
		}
		user, part, _ := strings.Cut(v.Name, "+")
		needs = append(needs, need{user, v.Backing})
		if family, claims := strings.CutPrefix(part, claimed); claims {
			needs = append(needs, need{user, v.Pool.Path(basePrefix + family)})
		}
	}
	for i, v := range infos {
		names := []string{v.Name}
		if family, ok := BaseFamily(v.Name); ok {
			names = append(names, basePrefix+family)
		}
		for _, n := range needs {
			// A folder that is no pool's may be a link to this one.
			dir := path.Dir(n.file)
			if slices.Contains(names, path.Base(n.file)) && (dir == v.Pool.dir || !slices.ContainsFunc(pools, func(p Pool) bool { return p.dir == dir })) {
				v.Users = append(v.Users, n.user)
				if path.Base(n.file) == v.Name {
					v.resting = append(v.resting, n.user)
				}
			}
		}
		slices.Sort(v.Users)
		slices.Sort(v.resting)
		infos[i].Users, infos[i].resting = slices.Compact(v.Users), slices.Compact(v.resting)
	}
	return infos, nil
}

// A need is a file that a domain or a volume cannot do without.
type need struct{ user, file string }

func (h *Hypervisor) filePools(ctx context.Context) ([]Pool, error) {
	return ask(ctx, h, queryLimit, "listing storage pools", func(l *libvirt.Libvirt) (pools []Pool, _ error) {
		handles, _, err := l.ConnectListAllStoragePools(1, libvirt.ConnectListStoragePoolsActive|
			libvirt.ConnectListStoragePoolsDir|libvirt.ConnectListStoragePoolsFs|libvirt.ConnectListStoragePoolsNetfs)
		for _, handle := range handles {
			dir, err := poolDir(l, handle)
			if err == nil {
				pools = append(pools, Pool{h, handle, dir})
			} else if !is(err, libvirt.ErrNoStoragePool) {
				return nil, err
			}
		}
		return pools, err
	})
}

// Size returns the room that volumes take.
func (p Pool) Size(ctx context.Context, names ...string) (size model.Size, err error) {
	volumes, err := p.describe(ctx, names)
	for _, v := range volumes {
		size += model.Size(v.Size)
	}
	return size, err
}

// describe returns those of the volumes that exist, sorted and without their users.
func (p Pool) describe(ctx context.Context, names []string) ([]VolumeInfo, error) {
	slices.Sort(names)
	return ask(ctx, p.h, changeLimit, "reading storage pool "+p.Name(), func(l *libvirt.Libvirt) (infos []VolumeInfo, _ error) {
		for _, name := range names {
			text, err := l.StorageVolGetXMLDesc(libvirt.StorageVol{Pool: p.Name(), Name: name, Key: p.Path(name)}, 0)
			var def libvirtxml.StorageVolume
			if is(err, libvirt.ErrNoStorageVol) {
				continue
			} else if err := cmp.Or(err, def.Unmarshal(text)); err != nil {
				return nil, err
			}
			v := VolumeInfo{Pool: p, Name: name}
			if def.Allocation != nil {
				v.Size = int64(def.Allocation.Value)
			}
			if def.BackingStore != nil {
				v.Backing = def.BackingStore.Path
			}
			if def.Physical != nil {
				v.length = def.Physical.Value
			}
			if def.Target != nil && def.Target.Timestamps != nil {
				v.modified = def.Target.Timestamps.Mtime
			}
			infos = append(infos, v)
		}
		return infos, nil
	})
}

// domainFiles returns the files that any domain has as a disk, or under one.
func (h *Hypervisor) domainFiles(ctx context.Context) ([]need, error) {
	return ask(ctx, h, changeLimit, "listing the disks of all domains", func(l *libvirt.Libvirt) (needs []need, _ error) {
		all, _, err := l.ConnectListAllDomains(1, 0)
		for _, handle := range all {
			def, err := definitionOf(l, handle)
			if unless(err, libvirt.ErrNoDomain) != nil {
				return nil, err
			}
			for _, d := range cmp.Or(def.Devices, &libvirtxml.DomainDeviceList{}).Disks {
				for layer := (&libvirtxml.DomainDiskBackingStore{Source: d.Source, BackingStore: d.BackingStore}); layer != nil && layer.Source != nil; layer = layer.BackingStore {
					if file := layer.Source.File; file != nil {
						needs = append(needs, need{def.Name, file.File})
					} else if volume := layer.Source.Volume; volume != nil {
						needs = append(needs, need{def.Name, volume.Volume})
					}
				}
			}
		}
		return needs, err
	})
}
