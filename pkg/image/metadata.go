package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The files of a box.
const (
	metadataFile   = "metadata.json"
	privateKeyFile = "vagrant_private_key"
	v1DiskFile     = "box.img"
)

// maxSmallFile bounds the files that are read into memory: metadata and keys.
const maxSmallFile = 1 << 20

// The providers whose boxes mctl can use.
const (
	libvirt    = "libvirt"
	virtualBox = "virtualbox"
)

// maxBoxDisks is the root disk, and as many further ones as a machine can have.
const maxBoxDisks = 9

// metadata is what mctl needs of a box's metadata.json, and for VirtualBox of its OVF.
type metadata struct {
	provider string
	disks    []boxDisk // the root disk first
	hardware Hardware
}

type boxDisk struct {
	path        string // clean, and inside the box
	virtualSize int64  // in bytes; 0 if the box does not say
}

// withOVF completes the metadata of a VirtualBox box.
func (m metadata) withOVF(ovf []byte) (_ metadata, err error) {
	if ovf == nil {
		return metadata{}, damaged(errors.New("it is a VirtualBox box without a " + ovfFile))
	}
	if m.disks, m.hardware, err = parseOVF(ovf); err != nil {
		return metadata{}, err
	}
	return m, m.checkDisks()
}

func (m metadata) checkDisks() error {
	if len(m.disks) > maxBoxDisks {
		return fmt.Errorf("it has %d disks, and a machine can have %d", len(m.disks), maxBoxDisks)
	}
	for i, disk := range m.disks {
		if (metadata{disks: m.disks[:i]}).hasDisk(disk.path) {
			return damaged(fmt.Errorf("it lists the disk %q twice", disk.path))
		}
	}
	return nil
}

func (m metadata) hasDisk(name string) bool {
	return slices.ContainsFunc(m.disks, func(d boxDisk) bool { return d.path == name })
}

// metadataJSON covers both versions of vagrant-libvirt's box format.
type metadataJSON struct {
	Provider    string    `json:"provider"`
	VirtualSize gibibytes `json:"virtual_size"`
	Disks       []struct {
		Path        string    `json:"path"`
		VirtualSize gibibytes `json:"virtual_size"`
	} `json:"disks"`
}

func decodeMetadata(data []byte) (metadataJSON, error) {
	var m metadataJSON
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &m)
	return m, err
}

// namesDisk reports whether data is box metadata that lists the disk name.
func namesDisk(data []byte, name string) bool {
	m, err := decodeMetadata(data)
	for _, disk := range m.Disks {
		if path.Clean(disk.Path) == name {
			return err == nil && m.Provider != ""
		}
	}
	return false
}

func parseMetadata(data []byte) (metadata, error) {
	m, err := decodeMetadata(data)
	switch {
	case err != nil:
		return metadata{}, damaged(fmt.Errorf("%s: %w", metadataFile, err))
	case m.Provider == "":
		return metadata{}, damaged(fmt.Errorf("%s names no provider", metadataFile))
	case m.Provider == virtualBox:
		return metadata{provider: virtualBox}, nil
	case m.Provider != libvirt:
		return metadata{}, otherProvider(m.Provider)
	case len(m.Disks) == 0:
		return metadata{provider: libvirt, disks: []boxDisk{{v1DiskFile, int64(m.VirtualSize)}}}, nil
	}
	meta := metadata{provider: libvirt}
	m.Disks[0].VirtualSize = max(m.VirtualSize, m.Disks[0].VirtualSize)
	for _, disk := range m.Disks {
		if disk.Path == "" {
			return metadata{}, damaged(fmt.Errorf("%s gives a disk no path", metadataFile))
		}
		name, err := localName(disk.Path)
		if err != nil {
			return metadata{}, err
		}
		meta.disks = append(meta.disks, boxDisk{name, int64(disk.VirtualSize)})
	}
	return meta, meta.checkDisks()
}

func otherProvider(name string) error {
	return fmt.Errorf("it is a box for the provider %q: get the box's libvirt or VirtualBox variant, or use a cloud image", name)
}

// localName cleans a path that a box gives for one of its own files.
func localName(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("the path %q leaves the box's folder: do not use this box", name)
	}
	return path.Clean(name), nil
}

// gibibytes is a size in bytes that JSON gives in GiB. Boxes are often put
// together by shell scripts, so the number may be quoted or have a fraction.
type gibibytes int64

// UnmarshalJSON implements json.Unmarshaler.
func (g *gibibytes) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `" `)
	if text == "null" || text == "" {
		return nil
	}
	n, err := strconv.ParseFloat(strings.TrimRight(text, "GiB "), 64)
	if err != nil || math.IsNaN(n) || n < 0 || n > maxVirtualSize>>30 {
		return fmt.Errorf("virtual_size %.40q is not a number of GiB", text)
	}
	*g = gibibytes(math.Ceil(n*1024)) << 20
	return nil
}

func readSmall(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSmallFile+1))
	if len(data) > maxSmallFile {
		return nil, damaged(fmt.Errorf("%s is larger than 1 MiB", name))
	}
	return data, err
}

func readSmallFile(path string) ([]byte, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readSmall(filepath.Base(path), file)
}
