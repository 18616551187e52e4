package fakevirt

import (
	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// A pool keeps its volumes in memory; its folder is only a name.
type pool struct {
	handle   libvirt.StoragePool
	xml, dir string
	active   bool
	volumes  map[string]*volume
}

func (d *Daemon) pool(name string) (*pool, error) {
	if p := d.pools[name]; p != nil {
		return p, nil
	}
	return nil, refuse(libvirt.ErrNoStoragePool, "Storage pool not found: %s", name)
}

func (d *Daemon) runningPool(name string) (*pool, error) {
	p, err := d.pool(name)
	if err == nil && !p.active {
		err = refuse(libvirt.ErrOperationInvalid, "storage pool '%s' is not active", name)
	}
	return p, err
}

func (d *Daemon) poolAt(dir string) *pool {
	for _, p := range d.pools {
		if p.dir == dir {
			return p
		}
	}
	return nil
}

func (d *Daemon) definePool(a libvirt.StoragePoolDefineXMLArgs) (handle libvirt.StoragePool, _ error) {
	var def libvirtxml.StoragePool
	if err := def.Unmarshal(a.XML); err != nil {
		return handle, err
	}
	if d.pools[def.Name] != nil || d.poolAt(def.Target.Path) != nil {
		return handle, refuse(libvirt.ErrOperationFailed, "pool '%s' already exists", def.Name)
	}
	handle = libvirt.StoragePool{Name: def.Name, UUID: libvirt.UUID(uuid.New())}
	d.pools[def.Name] = &pool{handle: handle, xml: a.XML, dir: def.Target.Path, volumes: map[string]*volume{}}
	return handle, nil
}

func (d *Daemon) startPool(a libvirt.StoragePoolCreateArgs) (none, error) {
	p, err := d.pool(a.Pool.Name)
	switch {
	case err != nil:
	case p.active:
		err = refuse(libvirt.ErrOperationInvalid, "storage pool '%s' is already active", a.Pool.Name)
	default:
		p.active = true
	}
	return none{}, err
}

func (d *Daemon) autostartPool(a libvirt.StoragePoolSetAutostartArgs) (none, error) {
	_, err := d.pool(a.Pool.Name)
	return none{}, err
}

func (d *Daemon) refreshPool(a libvirt.StoragePoolRefreshArgs) (none, error) {
	_, err := d.runningPool(a.Pool.Name)
	return none{}, err
}

func (d *Daemon) listPools(none) (r libvirt.ConnectListAllStoragePoolsRet, _ error) {
	r.Pools, r.Ret = handles(d.pools, func(p *pool) libvirt.StoragePool { return p.handle })
	return r, nil
}

func (d *Daemon) lookUpPool(a libvirt.StoragePoolLookupByNameArgs) (libvirt.StoragePool, error) {
	p, err := d.pool(a.Name)
	if err != nil {
		return libvirt.StoragePool{}, err
	}
	return p.handle, nil
}

func (d *Daemon) poolXML(a libvirt.StoragePoolGetXMLDescArgs) (string, error) {
	p, err := d.pool(a.Pool.Name)
	if err != nil {
		return "", err
	}
	return p.xml, nil
}

func (d *Daemon) poolIsActive(a libvirt.StoragePoolIsActiveArgs) (int32, error) {
	p, err := d.pool(a.Pool.Name)
	return flag(err == nil && p.active), err
}
