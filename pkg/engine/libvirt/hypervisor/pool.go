package hypervisor

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"mctl/pkg/engine"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

const defaultPool = "default"

// A Pool is a storage pool that keeps its volumes as files.
type Pool struct {
	h      *Hypervisor
	handle libvirt.StoragePool
	dir    string
}

// Name returns what libvirt calls the pool.
func (p Pool) Name() string { return p.handle.Name }

// Path returns where a volume's file is, on the daemon's host.
func (p Pool) Path(volume string) string { return path.Join(p.dir, volume) }

// Pool returns the named pool, running. Without a name it is libvirt's
// customary one, which is made if this host has none yet.
func (h *Hypervisor) Pool(ctx context.Context, name string) (Pool, error) {
	unlock, err := h.runtime.Lock(ctx, "pool")
	if err != nil {
		return Pool{}, err
	}
	defer unlock()
	name = cmp.Or(name, defaultPool)
	p := Pool{h: h}
	err = h.rpc.call(ctx, changeLimit, fmt.Sprintf("opening storage pool %q", name), func(l *libvirt.Libvirt) error {
		handle, err := l.StoragePoolLookupByName(name)
		if is(err, libvirt.ErrNoStoragePool) {
			if name != defaultPool {
				return errNoSuchPool()
			}
			handle, err = h.defineDefaultPool(l)
		}
		if err != nil {
			return err
		}
		p.handle = handle
		if p.dir, err = poolDir(l, handle); err != nil {
			return err
		}
		return startPool(l, handle)
	})
	if err != nil {
		return Pool{}, err
	}
	return p, nil
}

func errNoSuchPool() error {
	return fmt.Errorf("%w: create it, or leave out libvirt.pool", engine.ErrNoStorage)
}

func (h *Hypervisor) defaultPoolDir() string {
	if h.address.Backend == Rootless {
		return path.Join(h.session.Data, "libvirt", "images")
	}
	return "/var/lib/libvirt/images"
}

func (h *Hypervisor) defineDefaultPool(l *libvirt.Libvirt) (libvirt.StoragePool, error) {
	dir := h.defaultPoolDir()
	// libvirt allows one pool in a folder, and other tools name theirs otherwise.
	pools, _, err := l.ConnectListAllStoragePools(1, 0)
	if err != nil {
		return libvirt.StoragePool{}, err
	}
	for _, pool := range pools {
		if other, err := poolDir(l, pool); err == nil && other == dir {
			return pool, nil
		}
	}
	text, err := (&libvirtxml.StoragePool{Type: "dir", Name: defaultPool, Target: &libvirtxml.StoragePoolTarget{Path: dir}}).Marshal()
	if err != nil {
		return libvirt.StoragePool{}, err
	}
	pool, err := l.StoragePoolDefineXML(text, 0)
	if err != nil {
		if pool, lookup := l.StoragePoolLookupByName(defaultPool); lookup == nil {
			return pool, nil // another user was quicker
		}
		return pool, err
	}
	return pool, l.StoragePoolSetAutostart(pool, 1)
}

func poolDir(l *libvirt.Libvirt, pool libvirt.StoragePool) (string, error) {
	text, err := l.StoragePoolGetXMLDesc(pool, 0)
	if err != nil {
		return "", err
	}
	var def libvirtxml.StoragePool
	if err := def.Unmarshal(text); err != nil {
		return "", err
	}
	if def.Target == nil || (def.Type != "dir" && def.Type != "fs" && def.Type != "netfs") {
		return "", fmt.Errorf("it is of type %s, and overlays need files: set libvirt.pool to a pool of type dir", def.Type)
	}
	return path.Clean(def.Target.Path), nil
}

func startPool(l *libvirt.Libvirt, pool libvirt.StoragePool) error {
	if active, err := l.StoragePoolIsActive(pool); err != nil || active == 1 {
		return err
	}
	// Building makes a missing folder; without overwriting, it formats nothing.
	err := l.StoragePoolCreate(pool, 0)
	if err != nil && pool.Name == defaultPool {
		err = l.StoragePoolCreate(pool, libvirt.StoragePoolCreateWithBuild)
	}
	if active, _ := l.StoragePoolIsActive(pool); active == 1 {
		return nil
	}
	return err
}

// Volumes returns the names of the pool's volumes.
func (p Pool) Volumes(ctx context.Context) ([]string, error) {
	// A refresh notices files that came or went behind libvirt's back. It is
	// refused while any volume is being made, and the list is good without it.
	if err := p.h.rpc.call(ctx, changeLimit, "refreshing storage pool "+p.Name(), func(l *libvirt.Libvirt) error {
		_ = l.StoragePoolRefresh(p.handle, 0)
		return startPool(l, p.handle)
	}); err != nil {
		return nil, err
	}
	_, names, err := p.h.ReadPool(ctx, p.Name(), nil)
	return names, err
}

// ReadPool returns a running pool's folder, and its volumes as libvirt last saw them. Those to
// verify are left out if their files have gone since. It changes nothing.
func (h *Hypervisor) ReadPool(ctx context.Context, pool string, verify map[string]bool) (string, []string, error) {
	var dir string
	var names []string
	if err := h.rpc.call(ctx, changeLimit, "listing storage pool "+pool, func(l *libvirt.Libvirt) error {
		handle, err := l.StoragePoolLookupByName(pool)
		if err != nil {
			return err
		}
		if dir, err = poolDir(l, handle); err != nil {
			return err
		}
		volumes, _, err := l.StoragePoolListAllVolumes(handle, 1, 0)
		names = make([]string, 0, len(volumes))
		for _, volume := range volumes {
			if verify[volume.Name] {
				if _, _, _, err := l.StorageVolGetInfo(volume); is(err, libvirt.ErrNoStorageVol) {
					continue
				}
			}
			names = append(names, volume.Name)
		}
		return err
	}); err != nil {
		return "", nil, err
	}
	return dir, names, nil
}
