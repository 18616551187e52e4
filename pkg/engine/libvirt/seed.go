package libvirt

import (
	"bytes"
	"maps"

	"github.com/kdomanski/iso9660"
)

// seedDisk returns the NoCloud disk with these files.
func seedDisk(files map[string][]byte) ([]byte, error) {
	iso, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	defer func() { _ = iso.Cleanup() }()
	// The writer stages its files in /tmp, where a kill would leave the host key
	// and the user's secrets. So it gets a stand-in, which is replaced in memory.
	secret := files["user-data"]
	standIn := bytes.Repeat([]byte("?"), len(secret))
	files = maps.Clone(files)
	files["user-data"] = standIn
	for name, content := range files {
		if err := iso.AddFile(bytes.NewReader(content), name); err != nil {
			return nil, err
		}
	}
	var disk bytes.Buffer
	if err := iso.WriteTo(&disk, "cidata"); err != nil {
		return nil, err
	}
	// The kernel looks for volume descriptors past the end of a very small image.
	// A round size lets a restored guest find a seed that is as large as the one it was saved with.
	const padding, unit = 300 << 10, 512 << 10
	seed := make([]byte, (disk.Len()+padding+unit-1)/unit*unit)
	copy(seed, bytes.Replace(disk.Bytes(), standIn, secret, 1))
	return seed, nil
}
