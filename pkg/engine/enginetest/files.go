package enginetest

import (
	"maps"

	"mctl/pkg/guest/guesttest"
)

// Files returns a copy of the root disk of a machine that only one lab has, or nil. Compare two by their Describe.
func (e *Memory) Files(name string) (copied guesttest.Files) {
	e.locked(func() {
		for p, files := range e.disks {
			if p.machine == name && p.name == rootDisk {
				copied = maps.Clone(files)
			}
		}
	})
	return copied
}
