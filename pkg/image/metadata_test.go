package image

import (
	"path/filepath"
	"testing"
)

func TestVirtualSizeIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]int64{
		`40`: 40 << 30, `"40"`: 40 << 30, `"40G"`: 40 << 30, `1.5`: 1536 << 20, `null`: 0, `""`: 0,
	} {
		meta, err := parseMetadata([]byte("\ufeff" + `{"provider": "libvirt", "virtual_size": ` + text + `}`))
		if err != nil || meta.disks[0].virtualSize != want {
			t.Errorf("%s gives %v, %v; want %d", text, meta.disks, err, want)
		}
	}
	for _, text := range []string{`-1`, `"NaN"`, `"big"`, `1e30`, `[1]`} {
		_, err := parseMetadata([]byte(`{"provider": "libvirt", "virtual_size": ` + text + `}`))
		wantError(t, err, "not a number of GiB")
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add([]byte(v1Metadata))
	f.Add([]byte(`{"provider": "libvirt", "disks": [{"path": "./a/../b.img", "virtual_size": "1.5G"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		meta, err := parseMetadata(data)
		for _, disk := range meta.disks {
			if err == nil && (!filepath.IsLocal(disk.path) || disk.virtualSize < 0 || disk.virtualSize > maxVirtualSize) {
				t.Errorf("accepted %+v", meta)
			}
		}
	})
}
