package fakevirt

import (
	"maps"
	"strings"
)

// Delete removes the volumes whose names contain part, even from under a guest.
func (d *Daemon) Delete(part string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.pools {
		maps.DeleteFunc(p.volumes, func(name string, _ *volume) bool { return strings.Contains(name, part) })
	}
}

// CutShort takes the second half from the volumes whose names have that prefix,
// as a power cut may.
func (d *Daemon) CutShort(prefix string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.pools {
		for name, v := range p.volumes {
			if strings.HasPrefix(name, prefix) {
				v.data = v.data[:len(v.data)/2]
			}
		}
	}
}
